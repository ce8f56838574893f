//! Checks certificates that libpq accepts and rustls does not.
//!
//! rustls follows the rules of the web. The recipes in PostgreSQL's manual break three of them: they make certificates of
//! X.509 version 1, they name the host only in the Common Name, and they let one self-signed certificate be both the
//! authority and the server's own. This module relaxes those three, and nothing else. Every signature is checked with
//! rustls's algorithms, and a certificate with a restriction that is not checked here is refused.

use std::net::IpAddr;

use rustls::pki_types::{ServerName, SignatureVerificationAlgorithm, UnixTime};
use x509_cert::Certificate;
use x509_cert::der::asn1::AnyRef;
use x509_cert::der::oid::AssociatedOid;
use x509_cert::der::oid::db::{rfc4519, rfc5280};
use x509_cert::der::{Decode, Encode};
use x509_cert::ext::pkix::name::GeneralName;
use x509_cert::ext::pkix::{BasicConstraints, ExtendedKeyUsage, KeyUsage, NameConstraints, SubjectAltName};
use x509_cert::spki::AlgorithmIdentifierOwned;

type Algorithms<'a> = &'a [&'static dyn SignatureVerificationAlgorithm];

const MAX_INTERMEDIATES: usize = 6;

/// Whether the certificate's key made this signature, by one of these algorithms.
pub fn has_signed(signer: &Certificate, message: &[u8], signature: &[u8], algorithms: Algorithms) -> bool {
    let key = &signer.tbs_certificate.subject_public_key_info;
    let Some(key_bytes) = key.subject_public_key.as_bytes() else { return false };
    algorithms.iter().any(|algorithm| {
        is_algorithm(&key.algorithm, &algorithm.public_key_alg_id())
            && algorithm.verify_signature(key_bytes, message, signature).is_ok()
    })
}

/// rustls names an algorithm by the contents of its DER sequence.
fn is_algorithm(identifier: &AlgorithmIdentifierOwned, contents: &[u8]) -> bool {
    identifier.to_der().is_ok_and(|der| AnyRef::from_der(&der).is_ok_and(|sequence| sequence.value() == contents))
}

/// Follows the signatures from the server's certificate to one of the roots.
pub fn verify_chain(
    server: &Certificate,
    intermediates: &[Certificate],
    roots: &[Certificate],
    now: UnixTime,
    algorithms: Algorithms,
) -> Result<(), String> {
    check_usable(server, now)?;
    if server.tbs_certificate.issuer == server.tbs_certificate.subject && roots.contains(server) {
        return Ok(());
    }
    let mut current = server;
    for intermediates_below in 0..=MAX_INTERMEDIATES {
        let signature_algorithms: Vec<_> = algorithms
            .iter()
            .copied()
            .filter(|algorithm| is_algorithm(&current.signature_algorithm, &algorithm.signature_alg_id()))
            .collect();
        if signature_algorithms.is_empty() {
            return Err(format!(
                "{} is signed with an algorithm that trq lacks, such as SHA-1; sign it anew with `-sha256`",
                describe(current)
            ));
        }
        let is_issuer = |issuer: &&Certificate| has_issued(issuer, current, &signature_algorithms);
        if let Some(root) = roots.iter().find(is_issuer) {
            // A root of version 1 cannot say that it is an authority. Being in the file says so.
            return check_authority(root, true, intermediates_below, now);
        }
        let Some(issuer) = intermediates.iter().filter(|issuer| *issuer != current).find(is_issuer) else { break };
        check_authority(issuer, false, intermediates_below, now)?;
        current = issuer;
    }
    Err(format!("{} is not signed by any certificate in `sslrootcert`", describe(current)))
}

fn has_issued(issuer: &Certificate, certificate: &Certificate, algorithms: Algorithms) -> bool {
    let (Ok(message), Some(signature)) = (certificate.tbs_certificate.to_der(), certificate.signature.as_bytes())
    else {
        return false;
    };
    issuer.tbs_certificate.subject == certificate.tbs_certificate.issuer
        && has_signed(issuer, &message, signature, algorithms)
}

/// What every certificate of a chain must satisfy.
fn check_usable(certificate: &Certificate, now: UnixTime) -> Result<(), String> {
    let name = describe(certificate);
    let validity = &certificate.tbs_certificate.validity;
    if now.as_secs() < validity.not_before.to_unix_duration().as_secs() {
        return Err(format!("{name} is not valid until {}", validity.not_before));
    }
    if now.as_secs() > validity.not_after.to_unix_duration().as_secs() {
        return Err(format!("{name} expired at {}", validity.not_after));
    }
    let checked = [BasicConstraints::OID, KeyUsage::OID, ExtendedKeyUsage::OID, SubjectAltName::OID];
    for extension in certificate.tbs_certificate.extensions.iter().flatten() {
        if extension.extn_id == NameConstraints::OID || (extension.critical && !checked.contains(&extension.extn_id)) {
            return Err(format!(
                "{name} has the extension {}, so the server's certificate must be of version 3, come from it, and name \
                 the host in a subjectAltName that it allows",
                extension.extn_id
            ));
        }
    }
    match extension::<ExtendedKeyUsage>(certificate)? {
        Some(purposes) if !purposes.0.contains(&rfc5280::ID_KP_SERVER_AUTH) => {
            Err(format!("{name} is not for servers"))
        }
        _ => Ok(()),
    }
}

fn check_authority(
    issuer: &Certificate,
    is_root: bool,
    intermediates_below: usize,
    now: UnixTime,
) -> Result<(), String> {
    check_usable(issuer, now)?;
    let may_sign = match extension::<BasicConstraints>(issuer)? {
        Some(BasicConstraints { ca, path_len_constraint }) => {
            ca && path_len_constraint.is_none_or(|limit| intermediates_below <= usize::from(limit))
        }
        None => is_root,
    };
    if !may_sign || extension::<KeyUsage>(issuer)?.is_some_and(|usage| !usage.key_cert_sign()) {
        return Err(format!("{} has signed another, and is no authority for that", describe(issuer)));
    }
    Ok(())
}

/// libpq's rule: the Common Name counts only if no alternative name is of the host's kind, a name or an address.
pub fn verify_name(certificate: &Certificate, host: &ServerName) -> Result<(), String> {
    let host = host.to_str();
    let is_address = host.parse::<IpAddr>().is_ok();
    let mut names = Vec::new();
    let mut has_name_of_kind = false;
    for name in extension::<SubjectAltName>(certificate)?.into_iter().flat_map(|names| names.0) {
        match name {
            GeneralName::DnsName(name) => {
                has_name_of_kind |= !is_address;
                names.push(name.to_string());
            }
            GeneralName::IpAddress(octets) => {
                has_name_of_kind |= is_address;
                names.extend(address(octets.as_bytes()).map(|address| address.to_string()));
            }
            _ => {}
        }
    }
    if !has_name_of_kind {
        names.extend(common_name(certificate));
    }
    let is_match = |name: &String| match (name.strip_prefix("*."), host.split_once('.')) {
        (Some(domain), Some((_, host_domain))) if !is_address => domain.eq_ignore_ascii_case(host_domain),
        _ => name.eq_ignore_ascii_case(&host),
    };
    if names.iter().any(is_match) {
        return Ok(());
    }
    Err(format!("the server's certificate is for {names:?}, and not for the host {host:?}"))
}

fn address(octets: &[u8]) -> Option<IpAddr> {
    match <[u8; 4]>::try_from(octets) {
        Ok(version_4) => Some(version_4.into()),
        Err(_) => <[u8; 16]>::try_from(octets).ok().map(IpAddr::from),
    }
}

fn common_name(certificate: &Certificate) -> Option<String> {
    let mut attributes = certificate.tbs_certificate.subject.0.iter().flat_map(|part| part.0.iter());
    let attribute = attributes.find(|attribute| attribute.oid == rfc4519::CN)?;
    String::from_utf8(attribute.value.value().to_vec()).ok()
}

fn extension<'a, T: Decode<'a> + AssociatedOid>(certificate: &'a Certificate) -> Result<Option<T>, String> {
    match certificate.tbs_certificate.get::<T>() {
        Ok(found) => Ok(found.map(|(_is_critical, extension)| extension)),
        Err(error) => Err(format!("{} is malformed: {error}", describe(certificate))),
    }
}

fn describe(certificate: &Certificate) -> String {
    format!("the certificate {:?}", certificate.tbs_certificate.subject.to_string())
}
