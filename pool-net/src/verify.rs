//! Verifies a server's certificate.
//!
//! rustls keeps to the rules of the web. Database servers often have certificates that their own
//! clients accept and the web does not: self-signed, of version 1, or with the host only in the
//! common name.

use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{VerifierBuilderError, WebPkiServerVerifier, verify_server_name};
use rustls::crypto::{self, CryptoProvider, WebPkiSupportedAlgorithms};
use rustls::pki_types::{
    CertificateDer, CertificateRevocationListDer, ServerName, SignatureVerificationAlgorithm,
    UnixTime,
};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, DigitallySignedStruct, Error, RootCertStore, SignatureScheme};
use x509_cert::der::oid::db::rfc4519::COMMON_NAME;
use x509_cert::der::{Any, Decode, Encode};
use x509_cert::ext::pkix::name::GeneralName;
use x509_cert::ext::pkix::{BasicConstraints, KeyUsage, NameConstraints, SubjectAltName};
use x509_cert::spki::{AlgorithmIdentifierOwned, SubjectPublicKeyInfoOwned};
use x509_cert::{Certificate, TbsCertificate, Version};

/// The authorities that a certificate has to come from.
#[derive(Debug)]
pub(crate) struct Trust {
    chains: Arc<WebPkiServerVerifier>,
    /// The user's own root file. Empty where the roots are the system's.
    user_roots: Vec<CertificateDer<'static>>,
    has_revocations: bool,
    algorithms: WebPkiSupportedAlgorithms,
}

impl Trust {
    pub(crate) fn new(
        roots: Arc<RootCertStore>,
        user_roots: Vec<CertificateDer<'static>>,
        revocations: Vec<CertificateRevocationListDer<'static>>,
        provider: Arc<CryptoProvider>,
    ) -> Result<Self, VerifierBuilderError> {
        let has_revocations = !revocations.is_empty();
        let algorithms = provider.signature_verification_algorithms;
        let builder = WebPkiServerVerifier::builder_with_provider(roots, provider);
        let chains = builder
            .with_crls(revocations)
            .enforce_revocation_expiration()
            .build()?;
        Ok(Self {
            chains,
            user_roots,
            has_revocations,
            algorithms,
        })
    }

    fn check_issuer(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        now: UnixTime,
    ) -> Result<(), Error> {
        let fields = parse(certificate)?;
        if fields.issuer == fields.subject && self.user_roots.iter().any(|root| root == certificate)
        {
            return check_dates(&fields, now);
        }
        if fields.version == Version::V1 {
            return self.check_version_1(certificate, now);
        }
        match self
            .chains
            .verify_server_cert(certificate, intermediates, name, &[], now)
        {
            // rustls checks the name last, so these errors mean that the chain is valid.
            Ok(_)
            | Err(Error::InvalidCertificate(
                CertificateError::NotValidForName | CertificateError::NotValidForNameContext { .. },
            )) => Ok(()),
            Err(error) => Err(error),
        }
    }

    /// rustls cannot read a certificate of version 1, which is what `openssl x509 -req` made by
    /// default before OpenSSL 3.2. This accepts one that a root of the user's has signed directly.
    fn check_version_1(&self, der: &CertificateDer<'_>, now: UnixTime) -> Result<(), Error> {
        let certificate = Certificate::from_der(der).map_err(|_| CertificateError::BadEncoding)?;
        let fields = &certificate.tbs_certificate;
        let message = fields.to_der().map_err(|_| CertificateError::BadEncoding)?;
        let has_signed = |root: &TbsCertificate| {
            let algorithms = self.algorithms.all.iter().filter(|algorithm| {
                is_algorithm(
                    &certificate.signature_algorithm,
                    &algorithm.signature_alg_id(),
                )
            });
            let signature = certificate.signature.raw_bytes();
            root.subject == fields.issuer
                && may_sign_anything(root)
                && verifies(
                    &root.subject_public_key_info,
                    algorithms,
                    &message,
                    signature,
                )
        };
        let mut roots = self.user_roots.iter().filter_map(|root| parse(root).ok());
        if self.has_revocations || !roots.any(|root| has_signed(&root)) {
            let text = "the server's certificate is of X.509 version 1, so it must be signed \
                        directly by an authority in the root file, with no revocation list";
            return Err(Error::General(text.to_owned()));
        }
        check_dates(fields, now)
    }

    fn check_name(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
    ) -> Result<(), Error> {
        // Public authorities do not vouch for a common name, and the check of the chain does not
        // hold it to an authority's name constraints.
        if !self.user_roots.is_empty()
            && has_only_common_name(&parse(certificate)?, name)
            && self.user_roots.iter().all(is_unconstrained)
            && intermediates.iter().all(is_unconstrained)
        {
            return Ok(());
        }
        verify_server_name(&ParsedCertificate::try_from(certificate)?, name)
    }
}

#[derive(Debug)]
pub(crate) struct Verifier {
    /// If this is `None`, any certificate is accepted, though the server must still hold its key.
    pub trust: Option<Trust>,
    pub check_name: bool,
    pub algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp_response: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        if let Some(trust) = &self.trust {
            trust.check_issuer(certificate, intermediates, name, now)?;
            if self.check_name {
                trust.check_name(certificate, intermediates, name)?;
            }
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let fields = parse(certificate)?;
        if fields.version != Version::V1 {
            return crypto::verify_tls12_signature(
                message,
                certificate,
                signature,
                &self.algorithms,
            );
        }
        let algorithms = (self.algorithms.mapping.iter())
            .filter(|(scheme, _)| *scheme == signature.scheme)
            .flat_map(|(_, algorithms)| *algorithms);
        match verifies(
            &fields.subject_public_key_info,
            algorithms,
            message,
            signature.signature(),
        ) {
            true => Ok(HandshakeSignatureValid::assertion()),
            false => Err(CertificateError::BadSignature.into()),
        }
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let key = parse(certificate)?.subject_public_key_info.to_der();
        let key = key.map_err(|_| CertificateError::BadEncoding)?.into();
        crypto::verify_tls13_signature_with_raw_key(message, &key, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

fn parse(certificate: &CertificateDer<'_>) -> Result<TbsCertificate, CertificateError> {
    let parsed = Certificate::from_der(certificate).map_err(|_| CertificateError::BadEncoding)?;
    Ok(parsed.tbs_certificate)
}

/// Whether `signature` is that of `key` over `message`, under one of these algorithms.
fn verifies<'a>(
    key: &SubjectPublicKeyInfoOwned,
    mut algorithms: impl Iterator<Item = &'a &'static dyn SignatureVerificationAlgorithm>,
    message: &[u8],
    signature: &[u8],
) -> bool {
    let bytes = key.subject_public_key.raw_bytes();
    algorithms.any(|algorithm| {
        is_algorithm(&key.algorithm, &algorithm.public_key_alg_id())
            && algorithm
                .verify_signature(bytes, message, signature)
                .is_ok()
    })
}

/// rustls names an algorithm by the contents of its DER encoding.
fn is_algorithm(identifier: &AlgorithmIdentifierOwned, contents: &[u8]) -> bool {
    Any::encode_from(identifier).is_ok_and(|encoded| encoded.value() == contents)
}

/// Whether a certificate is an authority with no constraints on the names that it signs.
fn may_sign_anything(root: &TbsCertificate) -> bool {
    let is_authority = match root.get::<BasicConstraints>() {
        Ok(Some((_, constraints))) => constraints.ca,
        _ => root.version == Version::V1 && root.issuer == root.subject,
    };
    let usage = root.get::<KeyUsage>();
    is_authority
        && usage.is_ok_and(|usage| usage.is_none_or(|(_, usage)| usage.key_cert_sign()))
        && matches!(root.get::<NameConstraints>(), Ok(None))
}

fn is_unconstrained(authority: &CertificateDer<'_>) -> bool {
    parse(authority).is_ok_and(|fields| matches!(fields.get::<NameConstraints>(), Ok(None)))
}

fn check_dates(fields: &TbsCertificate, now: UnixTime) -> Result<(), Error> {
    if now.as_secs() < fields.validity.not_before.to_unix_duration().as_secs() {
        Err(CertificateError::NotValidYet.into())
    } else if now.as_secs() > fields.validity.not_after.to_unix_duration().as_secs() {
        Err(CertificateError::Expired.into())
    } else {
        Ok(())
    }
}

/// Whether the common name matches, and no alternative name of the host's kind overrules it.
fn has_only_common_name(fields: &TbsCertificate, host: &ServerName<'_>) -> bool {
    let overrules = |name: &GeneralName| match host {
        ServerName::IpAddress(_) => matches!(name, GeneralName::IpAddress(_)),
        _ => matches!(name, GeneralName::DnsName(_)),
    };
    match fields.get::<SubjectAltName>() {
        Ok(Some((_, names))) if names.0.iter().any(overrules) => return false,
        Err(_) => return false,
        Ok(_) => {}
    }
    let mut attributes = fields.subject.0.iter().flat_map(|part| part.0.iter());
    let Some(common) = attributes.find(|attribute| attribute.oid == COMMON_NAME) else {
        return false;
    };
    let (common, text) = (common.value.value(), host.to_str());
    match (common.strip_prefix(b"*."), host, text.split_once('.')) {
        (Some(domain), ServerName::DnsName(_), Some((_, rest))) => {
            domain.eq_ignore_ascii_case(rest.as_bytes())
        }
        _ => common.eq_ignore_ascii_case(text.as_bytes()),
    }
}
