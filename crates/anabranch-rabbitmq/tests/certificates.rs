//! Certificates that rustls refuses, and which file or side the error blames. These need no RabbitMQ.

#![allow(clippy::unwrap_used, reason = "all of this is test code")]

use std::fs;

use anabranch::{Client, ErrorKind};
use anabranch_testkit::assert_fails;
use anabranch_testkit::broker::tls_acceptor;
use rcgen::{BasicConstraints, CertificateParams, IsCa, KeyPair, date_time_ymd};
use tempfile::TempDir;
use tokio::net::TcpListener;

/// What OpenSSL before 3.2 makes of `openssl x509 -req` with no extension. Its key was thrown away.
const VERSION_1: &str = include_str!("fixtures/version-1.pem");

/// A self-signed certificate for `localhost`, and its key.
struct Files {
    certificate: String,
    key: String,
    _scratch: TempDir,
}

impl Files {
    fn new(change: impl FnOnce(&mut CertificateParams)) -> Self {
        let (scratch, pair) = (tempfile::tempdir().unwrap(), KeyPair::generate().unwrap());
        let mut params = CertificateParams::new(["localhost".into()]).unwrap();
        change(&mut params);
        let [certificate, key] =
            ["cert.pem", "key.pem"].map(|name| scratch.path().join(name).display().to_string());
        fs::write(&certificate, params.self_signed(&pair).unwrap().pem()).unwrap();
        fs::write(&key, pair.serialize_pem()).unwrap();
        Self { certificate, key, _scratch: scratch }
    }

    fn sound() -> Self {
        Self::new(|_| ())
    }

    fn version_1() -> Self {
        let files = Self::sound();
        fs::write(&files.certificate, VERSION_1).unwrap();
        files
    }
}

/// Connects to a server that hangs up after the TLS handshake.
async fn connect(server: &Files, trusted: &Files, options: &str) -> anabranch::Result<Client> {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let (port, ca_file) = (listener.local_addr().unwrap().port(), &trusted.certificate);
    let acceptor = tls_acceptor(&server.certificate, &server.key);
    tokio::spawn(async move { acceptor.accept(listener.accept().await?.0).await.map(drop) });
    Client::connect(format!("rabbitmq-stream+tls://localhost:{port}?ca_file={ca_file}{options}"))
        .await
}

#[tokio::test]
async fn ca_file_is_blamed_only_where_changing_it_helps() {
    let authority = Files::new(|params| params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained));
    let expired = Files::new(|params| params.not_after = date_time_ymd(2001, 1, 1));
    let nameless = Files::new(|params| params.subject_alt_names.clear());
    for (server, advice) in [
        (authority, "give the broker one with CA:FALSE"),
        (Files::version_1(), "older than X.509 version 3"),
        (expired, "renew it"),
        (nameless, "subject alternative names"),
    ] {
        let refused = connect(&server, &server, "").await;
        let error = assert_fails(refused, ErrorKind::AccessDenied, &["not trusted", advice]);
        assert!(!error.to_string().contains("ca_file"), "{error}");
    }
    let refused = connect(&Files::sound(), &Files::sound(), "").await;
    assert_fails(refused, ErrorKind::AccessDenied, &["not trusted", "see ca_file"]);
}

#[tokio::test]
async fn a_self_signed_certificate_that_is_no_authority_is_trusted() {
    let server = Files::new(|params| params.is_ca = IsCa::ExplicitNoCa);
    assert_fails(connect(&server, &server, "").await, ErrorKind::Unavailable, &["hung up"]);
}

#[tokio::test]
async fn a_client_s_certificate_and_key_are_blamed_apart() {
    let (sound, other, old) = (Files::sound(), Files::sound(), Files::version_1());
    let refusal = async |certificate: &str, key: &str, cause: &str| {
        let options = format!("&cert_file={certificate}&key_file={key}");
        let refused = connect(&sound, &sound, &options).await;
        assert_fails(refused, ErrorKind::InvalidInput, &[cause]).to_string()
    };
    let text = refusal(&old.certificate, &old.key, "older than X.509 version 3").await;
    assert!(text.contains("cert_file") && !text.contains("key_file"), "{text}");
    let text = refusal(&sound.certificate, &sound.certificate, "cannot use key_file").await;
    assert!(!text.contains("cert_file"), "{text}");
    refusal(&sound.certificate, &other.key, "is not the key of cert_file").await;
}
