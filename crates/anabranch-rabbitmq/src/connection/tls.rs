//! TLS. There is no way to turn verification off.

use std::io;
use std::path::Path;
use std::sync::Arc;

use anabranch_core::{BoxError, Error, ErrorKind, Result};
use tokio_rustls::TlsConnector;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::rustls::{self, CertificateError, ClientConfig, RootCertStore};

use crate::config::TlsFiles;

const AUTHORITY_AS_SERVER: &str = "CaUsedAsEndEntity";
const OLD_VERSION: &str = "UnsupportedCertVersion";

const REISSUE_AS_VERSION_3: &str = "is older than X.509 version 3; have it issued again with an \
                                    extension, such as a subject alternative name";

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
            let private = PrivateKeyDer::from_pem_file(key);
            let private = private.map_err(|cause| unusable("key_file", key)(cause.into()))?;
            let config = builder.with_client_auth_cert(chain, private);
            config.map_err(|cause| unusable_pair(cert, key, cause))?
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

/// rustls checks a client's certificate and its key in one step, so the cause tells which is at fault.
fn unusable_pair(cert: &Path, key: &Path, cause: rustls::Error) -> Error {
    match &cause {
        rustls::Error::InvalidCertificate(fault) if is_named(fault, OLD_VERSION) => {
            unusable("cert_file", cert)(format!("it {REISSUE_AS_VERSION_3}").into())
        }
        rustls::Error::InvalidCertificate(_) => unusable("cert_file", cert)(cause.into()),
        rustls::Error::InconsistentKeys(_) => {
            Error::invalid(format!("key_file {key:?} is not the key of cert_file {cert:?}"))
        }
        _ => unusable("key_file", key)(cause.into()),
    }
}

/// rustls has no variant for some faults, and passes on only the name that its verifier gives them.
fn is_named(fault: &CertificateError, name: &str) -> bool {
    matches!(fault, CertificateError::Other(other) if other.to_string().contains(name))
}

/// `ca_file` is named only where changing it can help.
fn why_untrusted(fault: &CertificateError) -> String {
    use CertificateError::*;
    match fault {
        _ if is_named(fault, AUTHORITY_AS_SERVER) => "it is marked as an authority's (CA:TRUE); \
             give the broker one with CA:FALSE, which may be self-signed"
            .into(),
        _ if is_named(fault, OLD_VERSION) => format!("it {REISSUE_AS_VERSION_3}"),
        NotValidForName | NotValidForNameContext { .. } => {
            "connect by a host that is among its subject alternative names".into()
        }
        Expired | ExpiredContext { .. } | NotValidYet | NotValidYetContext { .. } => {
            "renew it, or check this machine's clock".into()
        }
        UnknownIssuer | BadSignature => "see ca_file".into(),
        _ => "give the broker another".into(),
    }
}

/// The failures of TLS itself, as opposed to those of the link.
pub(super) fn refusal(failure: &io::Error) -> Option<Error> {
    let cause = failure.get_ref()?.downcast_ref::<rustls::Error>()?;
    let (kind, message) = match cause {
        rustls::Error::InvalidCertificate(fault) => (
            ErrorKind::AccessDenied,
            format!("the broker's certificate is not trusted ({})", why_untrusted(fault)),
        ),
        rustls::Error::AlertReceived(_) => {
            (ErrorKind::AccessDenied, "the broker refused the TLS handshake (see cert_file)".into())
        }
        _ => (ErrorKind::Unsupported, "TLS failed; is this the broker's TLS port?".into()),
    };
    Some(Error::new(kind, message).caused_by(cause.clone()))
}
