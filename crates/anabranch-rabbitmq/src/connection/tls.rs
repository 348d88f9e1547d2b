//! TLS. There is no way to turn verification off.

use std::io;
use std::path::Path;
use std::sync::Arc;

use anabranch_core::{BoxError, Error, ErrorKind, Result};
use tokio_rustls::TlsConnector;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::rustls::{self, ClientConfig, RootCertStore};

use crate::config::TlsFiles;

pub(super) fn connector(files: &TlsFiles) -> Result<TlsConnector> {
    #[allow(deprecated, reason = "the other provider adds minutes of C to each user's build")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let builder =
        ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
    let builder = builder.map_err(|cause| Error::invalid("cannot set up TLS").caused_by(cause))?;
    let builder = builder.with_root_certificates(roots(files.ca.as_deref())?);
    let config = match files.cert.as_ref().zip(files.key.as_ref()) {
        None => builder.with_no_client_auth(),
        Some((cert, key)) => {
            let chain = certificates(cert).map_err(unusable("cert_file", cert))?;
            let with_key =
                || Ok(builder.with_client_auth_cert(chain, PrivateKeyDer::from_pem_file(key)?)?);
            with_key().map_err(unusable("key_file", key))?
        }
    };
    Ok(Arc::new(config).into())
}

fn roots(ca_file: Option<&Path>) -> Result<RootCertStore> {
    let mut roots = RootCertStore::empty();
    if let Some(path) = ca_file {
        let mut add_all =
            || Ok(certificates(path)?.into_iter().try_for_each(|ca| roots.add(ca))?);
        add_all().map_err(unusable("ca_file", path))?;
    } else {
        roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    }
    if roots.is_empty() {
        return Err(Error::invalid("the system trusts no certificate; add ca_file to the URL"));
    }
    Ok(roots)
}

fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>, BoxError> {
    let all: Vec<_> = CertificateDer::pem_file_iter(path)?.collect::<Result<_, _>>()?;
    if all.is_empty() { Err("it holds no PEM certificate".into()) } else { Ok(all) }
}

fn unusable(option: &str, path: &Path) -> impl Fn(BoxError) -> Error {
    move |cause| Error::invalid(format!("cannot use {option} {path:?}")).caused_by(cause)
}

/// The failures of TLS itself, which trying again does not mend.
pub(super) fn refusal(failure: &io::Error) -> Option<Error> {
    let cause = failure.get_ref()?.downcast_ref::<rustls::Error>()?;
    let (kind, message) = match cause {
        rustls::Error::InvalidCertificate(_) => {
            (ErrorKind::AccessDenied, "the broker's certificate is not trusted (see ca_file)")
        }
        rustls::Error::AlertReceived(_) => {
            (ErrorKind::AccessDenied, "the broker refused the TLS handshake (see cert_file)")
        }
        _ => (ErrorKind::Unsupported, "TLS failed; is this the broker's TLS port?"),
    };
    Some(Error::new(kind, message).caused_by(cause.clone()))
}
