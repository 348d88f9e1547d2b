//! OAuth 2 tokens that a test broker accepts.

use std::fs;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use rcgen::{KeyPair, PKCS_ECDSA_P256_SHA256};
use ring::rand::SystemRandom;
use ring::signature::{ECDSA_P256_SHA256_FIXED_SIGNING, EcdsaKeyPair};
use serde_json::json;
use tempfile::NamedTempFile;

/// Stands in for a token server.
pub struct TokenIssuer {
    key: EcdsaKeyPair,
    public_key: NamedTempFile,
}

impl TokenIssuer {
    /// One with a key of its own.
    pub fn generate() -> Self {
        let pair = KeyPair::generate_for(&PKCS_ECDSA_P256_SHA256).unwrap();
        let public_key = NamedTempFile::new().unwrap();
        fs::write(&public_key, pair.public_key_pem()).unwrap();
        let (algorithm, random) = (&ECDSA_P256_SHA256_FIXED_SIGNING, SystemRandom::new());
        let key = EcdsaKeyPair::from_pkcs8(algorithm, pair.serialized_der(), &random).unwrap();
        Self { key, public_key }
    }

    /// The lines that make a broker accept its tokens, as well as passwords.
    pub fn settings(&self) -> String {
        format!(
            "auth_backends.1 = internal
             auth_backends.2 = rabbit_auth_backend_oauth2
             auth_oauth2.resource_server_id = rabbitmq
             auth_oauth2.signing_keys.test = {}",
            self.public_key.path().display()
        )
    }

    /// A token with every permission on the streams whose names start with `test-`.
    pub fn issue(&self, lifetime: Duration) -> String {
        let expiry = (SystemTime::now() + lifetime).duration_since(UNIX_EPOCH).unwrap();
        let scopes = ["configure", "write", "read"].map(|kind| format!("rabbitmq.{kind}:*/test-*"));
        let header = json!({"alg": "ES256", "typ": "JWT", "kid": "test"});
        let claims =
            json!({"sub": "billing", "aud": "rabbitmq", "exp": expiry.as_secs(), "scope": scopes});
        let signed =
            [header, claims].map(|part| URL_SAFE_NO_PAD.encode(part.to_string())).join(".");
        let signature = self.key.sign(&SystemRandom::new(), signed.as_bytes()).unwrap();
        format!("{signed}.{}", URL_SAFE_NO_PAD.encode(signature))
    }
}
