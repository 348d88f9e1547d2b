//! RabbitMQ's own Rust client.

use anabranch_testkit::broker;
use percent_encoding::percent_decode_str;
use rabbitmq_stream_client::{Client, ClientOptions, Environment};

/// The host, the port, and the user, password and vhost.
fn parts(url: &str) -> (&str, u16, [String; 3]) {
    let decode = |text: &str| percent_decode_str(text).decode_utf8().unwrap().into_owned();
    let rest = url.split_once("://").unwrap().1.split('?').next().unwrap();
    let (login, rest) = rest.rsplit_once('@').unwrap_or(("guest:guest", rest));
    let (address, vhost) =
        rest.split_once('/').filter(|(_, vhost)| !vhost.is_empty()).unwrap_or((rest, "/"));
    let (host, port) = address.trim_end_matches('/').split_once(':').unwrap_or((address, "5552"));
    let (user, password) = login.split_once(':').unwrap();
    (host, port.parse().unwrap(), [user, password, vhost].map(decode))
}

pub(crate) async fn environment() -> Environment {
    let url = broker::shared_url();
    let (host, port, [user, password, vhost]) = parts(&url);
    let builder = Environment::builder().host(host).port(port).virtual_host(&vhost);
    builder.username(&user).password(&password).build().await.unwrap()
}

/// One connection, for single commands.
pub(crate) async fn connection(url: &str) -> Client {
    let (host, port, [user, password, vhost]) = parts(url);
    let builder = ClientOptions::builder().host(host).port(port).v_host(&vhost);
    Client::connect(builder.user(&user).password(&password).build()).await.unwrap()
}
