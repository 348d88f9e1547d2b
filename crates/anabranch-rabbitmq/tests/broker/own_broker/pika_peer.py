"""Uses RabbitMQ over AMQP 0-9-1, for the tests beside this file."""

import datetime
import itertools
import json
import sys

import pika
from pika.adapters.blocking_connection import BlockingChannel


def publish(channel: BlockingChannel, super_stream: str, count: int) -> None:
    """Sends the numbers below count to the first partition."""
    channel.confirm_delivery()
    for number in range(count):
        properties = pika.BasicProperties(
            content_type="application/json",
            message_id=f"m-{number}",
            timestamp=1_700_000_000,
            headers={"customer": f"c-{number}", "vip": True, "x-key": f"k-{number}"},
        )
        channel.basic_publish(super_stream, "0", str(number).encode(), properties, mandatory=True)


def publish_typed(channel: BlockingChannel, super_stream: str) -> None:
    """Sends one message, with a header of each type, to the first partition."""
    channel.confirm_delivery()
    headers = {
        "x-key": 42,
        "text": "é",
        "cents": -5,
        "large": 2**40,
        "vip": True,
        "none": None,
        "bytes": b"\xff\x00",
        "time": datetime.datetime.fromtimestamp(1_700_000_000, datetime.UTC),
        "dropped-by-the-broker": [1],
        "x-list": [1, "a"],
        "x-table": {"a": [True]},
    }
    properties = pika.BasicProperties(content_type="text/plain", priority=3, headers=headers)
    channel.basic_publish(super_stream, "0", b"7", properties, mandatory=True)


def read(channel: BlockingChannel, super_stream: str, count: int) -> None:
    """Prints the first partition's first messages, as a JSON object each."""
    channel.basic_qos(prefetch_count=count)
    messages = channel.consume(
        f"{super_stream}-0", arguments={"x-stream-offset": "first"}, inactivity_timeout=60
    )
    for _, properties, body in itertools.islice(messages, count):
        del properties.headers["x-stream-offset"]
        typed = {"content_type": properties.content_type} if properties.content_type else {}
        print(json.dumps({"headers": properties.headers, "body": body.decode(), **typed}))


def bind(channel: BlockingChannel, exchange: str, bindings: list[str]) -> None:
    """Declares an ordinary exchange, and streams bound to it by KEY=STREAM."""
    channel.exchange_declare(exchange, "direct", durable=True)
    for key, stream in (binding.split("=") for binding in bindings):
        channel.queue_declare(stream, durable=True, arguments={"x-queue-type": "stream"})
        channel.queue_bind(stream, exchange, key)


def route(channel: BlockingChannel, exchange: str, kind: str, bindings: str, messages: str) -> None:
    """Prints which messages reach each binding. Both are JSON lists of a key and headers."""
    channel.exchange_declare(exchange, kind, auto_delete=True)
    channel.confirm_delivery()
    queues = []
    for key, arguments in json.loads(bindings):
        queues.append(channel.queue_declare("", exclusive=True).method.queue)
        channel.queue_bind(queues[-1], exchange, key, arguments)
    for index, (key, headers) in enumerate(json.loads(messages)):
        channel.basic_publish(exchange, key, str(index), pika.BasicProperties(headers=headers))
    print(json.dumps([take_numbers(channel, queue) for queue in queues]))


def take_numbers(channel: BlockingChannel, queue: str) -> list[int]:
    bodies = iter(lambda: channel.basic_get(queue, auto_ack=True)[2], None)
    return [int(body) for body in bodies]


def main(port: str, command: str, name: str, *arguments: str) -> None:
    with pika.BlockingConnection(pika.ConnectionParameters("127.0.0.1", int(port))) as connection:
        if command == "bind":
            bind(connection.channel(), name, list(arguments))
        elif command == "publish-typed":
            publish_typed(connection.channel(), name)
        elif command == "route":
            route(connection.channel(), name, *arguments)
        else:
            {"publish": publish, "read": read}[command](connection.channel(), name, int(*arguments))


if __name__ == "__main__":
    main(*sys.argv[1:])
