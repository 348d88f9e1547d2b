//! The parts of a URL with one host, for clients and proxies that take no URL.

use percent_encoding::percent_decode_str;

pub(crate) struct Endpoint {
    pub(crate) host: String,
    pub(crate) port: u16,
    pub(crate) user: String,
    pub(crate) password: String,
    pub(crate) vhost: String,
}

impl Endpoint {
    /// What is left out has RabbitMQ's default.
    pub(crate) fn of(url: &str) -> Self {
        let rest = url.split_once("://").unwrap().1.split('?').next().unwrap();
        let (login, rest) = rest.rsplit_once('@').unwrap_or(("guest:guest", rest));
        let (address, vhost) = rest.split_once('/').unwrap_or((rest, ""));
        let (host, port) = address.split_once(':').unwrap_or((address, "5552"));
        let (user, password) = login.split_once(':').unwrap();
        let decode = |text| percent_decode_str(text).decode_utf8().unwrap().into_owned();
        let [user, password, vhost] =
            [user, password, if vhost.is_empty() { "/" } else { vhost }].map(decode);
        Self { host: host.into(), port: port.parse().unwrap(), user, password, vhost }
    }
}
