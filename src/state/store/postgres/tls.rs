//! `sslmode` and the certificates, with the meanings that libpq gives them. The client library knows only some.

use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{self, CryptoProvider, WebPkiSupportedAlgorithms, ring};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::version::{TLS12, TLS13};
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, Error, OtherError, RootCertStore, SignatureScheme,
    SupportedProtocolVersion,
};
use tokio_postgres_rustls::MakeRustlsConnect;
use x509_cert::Certificate;
use x509_cert::der::{Decode, Encode};

use super::certificates;
use super::connector::option;
use crate::plan::server_url::ServerUrl;

/// The URL's options that are handled here.
pub const OPTIONS: [&str; 10] = [
    "sslmode",
    "ssl",
    "requiressl",
    "sslrootcert",
    "sslcert",
    "sslkey",
    "sslcertmode",
    "sslsni",
    "ssl_min_protocol_version",
    "ssl_max_protocol_version",
];

/// Whether a connection uses TLS.
#[derive(Clone, Copy)]
pub enum TlsMode {
    Disable,
    /// Only if the server insists.
    Allow,
    /// If the server offers it.
    Prefer,
    Require,
}

pub fn configure(url: &ServerUrl) -> Result<(TlsMode, MakeRustlsConnect), String> {
    let root = option(url, "sslrootcert");
    let (mode, checks_issuer, checks_name) = match ssl_mode(url)? {
        "disable" => (TlsMode::Disable, false, false),
        "allow" => (TlsMode::Allow, root.is_some(), false),
        "prefer" => (TlsMode::Prefer, root.is_some(), false),
        "require" => (TlsMode::Require, root.is_some(), false),
        "verify-ca" => (TlsMode::Require, true, false),
        "verify-full" => (TlsMode::Require, true, true),
        _ => return Err("`sslmode` is disable, allow, prefer, require, verify-ca or verify-full".into()),
    };
    #[expect(deprecated, reason = "ring lacks post-quantum key exchange, but builds quickly with only a C compiler")]
    let provider = Arc::new(ring::default_provider());
    let roots = if checks_issuer { Some(Roots::read(root)?) } else { None };
    let verifier = CertificateVerifier { roots, checks_name, algorithms: provider.signature_verification_algorithms };
    let client_key = client_key(url, &provider)?;
    let builder = ClientConfig::builder_with_provider(provider).with_protocol_versions(&versions(url)?);
    let builder =
        builder.map_err(|error| error.to_string())?.dangerous().with_custom_certificate_verifier(Arc::new(verifier));
    let mut config = match client_key {
        Some(key) => builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(key))),
        None => builder.with_no_client_auth(),
    };
    config.enable_sni = option(url, "sslsni") != Some("0");
    if option(url, "sslnegotiation") == Some("direct") {
        config.alpn_protocols = vec![b"postgresql".to_vec()];
    }
    Ok((mode, MakeRustlsConnect::new(config)))
}

fn ssl_mode(url: &ServerUrl) -> Result<&str, String> {
    if option(url, "ssl").is_some_and(|value| value != "true") {
        return Err("`ssl` can only be `true`; use `sslmode`".into());
    }
    Ok(match option(url, "sslmode") {
        Some(mode) => mode,
        None if option(url, "sslrootcert") == Some("system") => "verify-full",
        None if option(url, "ssl").is_some() || option(url, "requiressl") == Some("1") => "require",
        None => "prefer",
    })
}

fn versions(url: &ServerUrl) -> Result<Vec<&'static SupportedProtocolVersion>, String> {
    const NAMES: [&str; 4] = ["TLSv1", "TLSv1.1", "TLSv1.2", "TLSv1.3"];
    let minor_version = |name: &str, default: usize| match option(url, name) {
        Some(value) => NAMES
            .iter()
            .position(|known| known.eq_ignore_ascii_case(value))
            .ok_or_else(|| format!("`{name}` is one of {}", NAMES.join(", "))),
        None => Ok(default),
    };
    let allowed = minor_version("ssl_min_protocol_version", 2)?..=minor_version("ssl_max_protocol_version", 3)?;
    let known = [(3, &TLS13), (2, &TLS12)].into_iter();
    let versions: Vec<_> = known.filter(|(minor, _)| allowed.contains(minor)).map(|(_, version)| version).collect();
    if versions.is_empty() {
        return Err("it allows neither TLSv1.2 nor TLSv1.3, and trq has no other version".into());
    }
    Ok(versions)
}

fn client_key(url: &ServerUrl, provider: &CryptoProvider) -> Result<Option<CertifiedKey>, String> {
    match option(url, "sslcertmode") {
        None | Some("allow") => {}
        Some("disable") => return Ok(None),
        Some(_) => return Err("`sslcertmode` cannot be honoured, unless it is `allow` or `disable`".into()),
    }
    let (chain_path, key_path) = match (option(url, "sslcert"), option(url, "sslkey")) {
        (None, None) => return Ok(None),
        (Some(chain_path), Some(key_path)) => (chain_path, key_path),
        _ => return Err("`sslcert` and `sslkey` go together".into()),
    };
    let chain = read_certificates(chain_path)?;
    let key = PrivateKeyDer::from_pem_file(key_path)
        .map_err(|error| format!("cannot read {key_path} as a key in PEM that is not encrypted: {error}"))?;
    let key = provider.key_provider.load_private_key(key).map_err(|error| format!("cannot use {key_path}: {error}"))?;
    // rustls would make this comparison, but only for a certificate of version 3.
    if let (Ok(certificate), Some(public_key)) = (Certificate::from_der(&chain[0]), key.public_key())
        && certificate.tbs_certificate.subject_public_key_info.to_der().is_ok_and(|der| der[..] != public_key[..])
    {
        return Err(format!("{key_path} is not the key of {chain_path}"));
    }
    Ok(Some(CertifiedKey::new(chain, key)))
}

/// There is at least one.
fn read_certificates(path: &str) -> Result<Vec<CertificateDer<'static>>, String> {
    match CertificateDer::pem_file_iter(path).and_then(Iterator::collect::<Result<Vec<_>, _>>) {
        Ok(certificates) if certificates.is_empty() => Err(format!("{path} has no certificate in PEM")),
        Ok(certificates) => Ok(certificates),
        Err(error) => Err(format!("cannot read {path}: {error}")),
    }
}

/// Puts the text of a failed handshake in the user's terms. Any other text stays as it is.
pub fn explain(reason: String) -> String {
    if !reason.contains("TLS handshake") {
        return reason;
    }
    let is_any = |causes: &[&str]| causes.iter().any(|cause| reason.contains(cause));
    let fix = if is_any(&["HandshakeFailure", "ProtocolVersion", "incompatible", "BadSignature"]) {
        "; trq needs TLS 1.2 or 1.3, and a server key that is RSA of 2,048 bits or more, ECDSA on P-256 or P-384, or Ed25519"
    } else if is_any(&["UnknownIssuer", "CaUsedAsEndEntity", "UnsupportedCertVersion"]) {
        "; the system's authorities do not vouch for it, so name its authority, or itself if it is self-signed, in \
         `sslrootcert=FILE`"
    } else {
        ""
    };
    reason.replace("other error: ", "") + fix
}

/// The certificates that are trusted.
#[derive(Debug)]
struct Roots {
    store: RootCertStore,
    /// Those of a file that the user has named. What the system's authorities sign must follow the rules of the web.
    own: Option<Vec<Certificate>>,
}

impl Roots {
    fn read(path: Option<&str>) -> Result<Roots, String> {
        let mut roots = Roots { store: RootCertStore::empty(), own: None };
        let certificates = match path {
            None | Some("system") => rustls_native_certs::load_native_certs().certs,
            Some(path) => {
                let certificates = read_certificates(path)?;
                roots.own = Some(parse_all(&certificates));
                certificates
            }
        };
        roots.store.add_parsable_certificates(certificates);
        Ok(roots)
    }
}

/// Leaves out those that are malformed.
fn parse_all(certificates: &[CertificateDer]) -> Vec<Certificate> {
    certificates.iter().filter_map(|certificate| Certificate::from_der(certificate).ok()).collect()
}

fn parse(certificate: &CertificateDer) -> Result<Certificate, Error> {
    Certificate::from_der(certificate).map_err(|_| CertificateError::BadEncoding.into())
}

fn refusal(reason: String) -> Error {
    Error::Other(OtherError(Arc::new(std::io::Error::other(reason))))
}

#[derive(Debug)]
struct CertificateVerifier {
    /// Without them, the connection is encrypted but the server is not authenticated.
    roots: Option<Roots>,
    checks_name: bool,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for CertificateVerifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer,
        chain: &[CertificateDer],
        name: &ServerName,
        _: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let Some(roots) = &self.roots else { return Ok(ServerCertVerified::assertion()) };
        let by_rules_of_the_web = ParsedCertificate::try_from(certificate).and_then(|certificate| {
            verify_server_cert_signed_by_trust_anchor(&certificate, &roots.store, chain, now, self.algorithms.all)?;
            if self.checks_name { verify_server_name(&certificate, name) } else { Ok(()) }
        });
        if let Err(error) = by_rules_of_the_web {
            let Some(own_roots) = &roots.own else { return Err(error) };
            let certificate = parse(certificate)?;
            certificates::verify_chain(&certificate, &parse_all(chain), own_roots, now, self.algorithms.all)
                .map_err(refusal)?;
            if self.checks_name {
                certificates::verify_name(&certificate, name).map_err(refusal)?;
            }
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        if ParsedCertificate::try_from(certificate).is_ok() {
            return crypto::verify_tls12_signature(message, certificate, signed, &self.algorithms);
        }
        let certificate = parse(certificate)?;
        for (scheme, algorithms) in self.algorithms.mapping {
            if *scheme == signed.scheme
                && certificates::has_signed(&certificate, message, signed.signature(), algorithms)
            {
                return Ok(HandshakeSignatureValid::assertion());
            }
        }
        Err(CertificateError::BadSignature.into())
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        if ParsedCertificate::try_from(certificate).is_ok() {
            return crypto::verify_tls13_signature(message, certificate, signed, &self.algorithms);
        }
        let key = parse(certificate)?.tbs_certificate.subject_public_key_info.to_der();
        let key = key.map_err(|_| CertificateError::BadEncoding)?;
        crypto::verify_tls13_signature_with_raw_key(message, &key.into(), signed, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
