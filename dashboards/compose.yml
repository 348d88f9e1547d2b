# RabbitMQ, Prometheus and Grafana on this host's loopback address, for trying things out:
#
#   docker compose -f dashboards/compose.yml up
#   anabranch monitor --url rabbitmq-stream://127.0.0.1
#
# Prometheus and Grafana share the host's network, so that the monitor can stay on loopback.
name: anabranch

services:
  rabbitmq:
    image: rabbitmq:4.2-management
    # The broker keeps its data under its host name.
    hostname: rabbitmq
    ports:
      - 127.0.0.1:5552:5552
      - 127.0.0.1:5672:5672
      - 127.0.0.1:15672:15672
    configs:
      - source: rabbitmq-plugins
        target: /etc/rabbitmq/enabled_plugins
    volumes:
      - rabbitmq:/var/lib/rabbitmq

  prometheus:
    image: prom/prometheus:v3.5.0
    network_mode: host
    command:
      - --config.file=/etc/prometheus/prometheus.yml
      - --storage.tsdb.path=/prometheus
      - --web.listen-address=127.0.0.1:9090
    volumes:
      - ./prometheus:/etc/prometheus:ro
      - prometheus:/prometheus

  grafana:
    image: grafana/grafana:13.2.3
    network_mode: host
    environment:
      GF_SERVER_HTTP_ADDR: 127.0.0.1
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /var/lib/anabranch/dashboards/overview.json
    volumes:
      - ./grafana/provisioning:/etc/grafana/provisioning:ro
      - ./grafana/dashboards:/var/lib/anabranch/dashboards:ro

configs:
  rabbitmq-plugins:
    content: "[rabbitmq_management,rabbitmq_stream,rabbitmq_stream_management]."

volumes:
  rabbitmq:
  prometheus:
