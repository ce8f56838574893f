//! The certificate with which this process proves who it is, and the authority by which it knows the others.

use std::fmt::Display;
use std::path::Path;
use std::sync::Arc;

use rustls::crypto::{CryptoProvider, ring};
use rustls::pki_types::pem::{self, PemObject};
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::WebPkiClientVerifier;
use rustls::{ClientConfig, RootCertStore, ServerConfig};

use super::diagnostic::Diagnostic;

pub struct Identity {
    chain: Vec<CertificateDer<'static>>,
    key: PrivateKeyDer<'static>,
}

/// For the connections between processes, on which both ends show a certificate.
pub struct MutualTls {
    pub client: Arc<ClientConfig>,
    pub server: Arc<ServerConfig>,
}

fn provider() -> Arc<CryptoProvider> {
    #[expect(deprecated, reason = "ring lacks post-quantum key exchange, but builds quickly with only a C compiler")]
    Arc::new(ring::default_provider())
}

fn unreadable(path: &Path, wanted: &str, error: pem::Error) -> Diagnostic {
    match error {
        pem::Error::Io(error) => Diagnostic::new(format!("cannot read {}: {error}", path.display())),
        _ => Diagnostic::new(format!("{} has no {wanted} in PEM", path.display())),
    }
}

fn read_certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>, Diagnostic> {
    match CertificateDer::pem_file_iter(path).and_then(Iterator::collect::<Result<Vec<_>, _>>) {
        Ok(certificates) if certificates.is_empty() => Err(unreadable(path, "certificate", pem::Error::NoItemsFound)),
        read => read.map_err(|error| unreadable(path, "certificate", error)),
    }
}

fn unusable(error: impl Display) -> Diagnostic {
    Diagnostic::new(format!("cannot set up TLS: {error}"))
}

fn with_key<T>(outcome: Result<T, rustls::Error>) -> Result<T, Diagnostic> {
    outcome.map_err(|error| match error {
        rustls::Error::InconsistentKeys(_) => {
            unusable("the key in `--tls-key` is not that of the certificate in `--tls-cert`")
        }
        error => unusable(error),
    })
}

impl Identity {
    pub fn read(certificate: &Path, key: &Path) -> Result<Identity, Diagnostic> {
        let chain = read_certificates(certificate)?;
        let key =
            PrivateKeyDer::from_pem_file(key).map_err(|error| unreadable(key, "unencrypted private key", error))?;
        Ok(Identity { chain, key })
    }

    /// For clients that show no certificate.
    pub fn server(&self) -> Result<Arc<ServerConfig>, Diagnostic> {
        let builder =
            ServerConfig::builder_with_provider(provider()).with_safe_default_protocol_versions().map_err(unusable)?;
        Ok(Arc::new(with_key(
            builder.with_no_client_auth().with_single_cert(self.chain.clone(), self.key.clone_key()),
        )?))
    }

    pub fn mutual(&self, authority: &Path) -> Result<MutualTls, Diagnostic> {
        let mut roots = RootCertStore::empty();
        for certificate in read_certificates(authority)? {
            roots.add(certificate).map_err(unusable)?;
        }
        let (roots, versions) = (Arc::new(roots), [&rustls::version::TLS13]);
        let verifier =
            WebPkiClientVerifier::builder_with_provider(roots.clone(), provider()).build().map_err(unusable)?;
        let server =
            ServerConfig::builder_with_provider(provider()).with_protocol_versions(&versions).map_err(unusable)?;
        let server =
            server.with_client_cert_verifier(verifier).with_single_cert(self.chain.clone(), self.key.clone_key());
        let client =
            ClientConfig::builder_with_provider(provider()).with_protocol_versions(&versions).map_err(unusable)?;
        let client =
            client.with_root_certificates(roots).with_client_auth_cert(self.chain.clone(), self.key.clone_key());
        Ok(MutualTls { client: Arc::new(with_key(client)?), server: Arc::new(with_key(server)?) })
    }
}
