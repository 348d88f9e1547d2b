//! RabbitMQ's own Rust client, as an oracle and a peer.

use rabbitmq_stream_client::{Client, ClientOptions, Environment};

use super::endpoint::Endpoint;
use super::shared_url;

/// On the shared broker.
pub async fn environment() -> Environment {
    let Endpoint { host, port, user, password, vhost } = Endpoint::of(&shared_url());
    let builder = Environment::builder().host(&host).port(port).virtual_host(&vhost);
    builder.username(&user).password(&password).build().await.unwrap()
}

/// One connection, for single commands.
pub async fn connection(url: &str) -> Client {
    let Endpoint { host, port, user, password, vhost } = Endpoint::of(url);
    let builder = ClientOptions::builder().host(&host).port(port).v_host(&vhost);
    Client::connect(builder.user(&user).password(&password).build()).await.unwrap()
}
