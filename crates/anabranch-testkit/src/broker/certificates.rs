//! Certificates for a broker and its clients, made anew for each.

use std::fs;
use std::path::Path;

use rcgen::{BasicConstraints, CertificateParams, DnType, IsCa, Issuer, KeyPair};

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
