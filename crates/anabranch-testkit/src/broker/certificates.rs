//! Certificates for a broker and its clients, made anew for each.

use std::fs;
use std::path::Path;
use std::sync::Arc;

use rcgen::{BasicConstraints, CertificateParams, DnType, IsCa, Issuer, KeyPair};
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::rustls::sign::{CertifiedKey, SingleCertAndKey};
use tokio_rustls::rustls::{self, ServerConfig};

pub(super) fn write(dir: &Path) {
    let (trusted, other) = (authority(dir, "ca"), authority(dir, "other-ca"));
    for (name, issuer) in [("server", &trusted), ("client", &trusted), ("stranger", &other)] {
        let key = KeyPair::generate().unwrap();
        let certificate = named(name).signed_by(&key, issuer).unwrap();
        fs::write(dir.join(format!("{name}.pem")), certificate.pem()).unwrap();
        fs::write(dir.join(format!("{name}.key")), key.serialize_pem()).unwrap();
    }
}

fn authority(dir: &Path, name: &str) -> Issuer<'static, KeyPair> {
    let (mut params, key) = (named(name), KeyPair::generate().unwrap());
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    fs::write(dir.join(format!("{name}.pem")), params.self_signed(&key).unwrap().pem()).unwrap();
    Issuer::new(params, key)
}

/// Valid for `localhost`, and not for `127.0.0.1`.
fn named(name: &str) -> CertificateParams {
    let mut params = CertificateParams::new(["localhost".into()]).unwrap();
    params.distinguished_name.push(DnType::CommonName, name);
    params
}

/// The server's side of TLS, from PEM files. It presents the certificate whatever is wrong with it.
pub fn tls_acceptor(certificate: impl AsRef<Path>, key: impl AsRef<Path>) -> TlsAcceptor {
    #[allow(deprecated, reason = "it is the provider that the backend uses")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let key = provider.key_provider.load_private_key(PrivateKeyDer::from_pem_file(key).unwrap());
    let chain = vec![CertificateDer::from_pem_file(certificate).unwrap()];
    let resolver = SingleCertAndKey::from(CertifiedKey::new(chain, key.unwrap()));
    let builder =
        ServerConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
    Arc::new(builder.unwrap().with_no_client_auth().with_cert_resolver(Arc::new(resolver))).into()
}
