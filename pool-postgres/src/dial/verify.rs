//! Judging a server's certificate.
//!
//! rustls keeps to the rules of the web. Database servers often have certificates that libpq takes
//! and the web does not: self-signed, of version 1, or with the host only in the common name.

use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{VerifierBuilderError, WebPkiServerVerifier, verify_server_name};
use rustls::crypto::{self, CryptoProvider, WebPkiSupportedAlgorithms};
use rustls::pki_types::{CertificateDer, CertificateRevocationListDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, DigitallySignedStruct, Error, RootCertStore, SignatureScheme};
use x509_cert::der::oid::db::rfc4519::COMMON_NAME;
use x509_cert::der::{Decode, Encode};
use x509_cert::ext::pkix::name::GeneralName;
use x509_cert::ext::pkix::{NameConstraints, SubjectAltName};
use x509_cert::{Certificate, TbsCertificate};

/// The authorities that a certificate has to come from.
#[derive(Debug)]
pub(super) struct Trust {
    chains: Arc<WebPkiServerVerifier>,
    /// The user's own root file. Empty where the roots are the system's.
    own: Vec<CertificateDer<'static>>,
}

impl Trust {
    pub(super) fn new(
        roots: Arc<RootCertStore>,
        own: Vec<CertificateDer<'static>>,
        revocations: Vec<CertificateRevocationListDer<'static>>,
        provider: Arc<CryptoProvider>,
    ) -> Result<Self, VerifierBuilderError> {
        let builder = WebPkiServerVerifier::builder_with_provider(roots, provider);
        let chains = builder
            .with_crls(revocations)
            .enforce_revocation_expiration()
            .build()?;
        Ok(Self { chains, own })
    }

    fn check_issuer(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        now: UnixTime,
    ) -> Result<(), Error> {
        let fields = parse(certificate)?;
        if fields.issuer == fields.subject && self.own.iter().any(|root| root == certificate) {
            return check_dates(&fields, now);
        }
        match self
            .chains
            .verify_server_cert(certificate, intermediates, name, &[], now)
        {
            // The name is the last thing that it checks.
            Ok(_)
            | Err(Error::InvalidCertificate(
                CertificateError::NotValidForName | CertificateError::NotValidForNameContext { .. },
            )) => Ok(()),
            Err(error) => Err(error),
        }
    }

    fn check_name(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
    ) -> Result<(), Error> {
        // Public authorities do not vouch for a common name, and the check of the chain does not
        // hold it to an authority's name constraints.
        if !self.own.is_empty()
            && has_only_common_name(&parse(certificate)?, name)
            && self.own.iter().all(is_unconstrained)
            && intermediates.iter().all(is_unconstrained)
        {
            return Ok(());
        }
        verify_server_name(&ParsedCertificate::try_from(certificate)?, name)
    }
}

#[derive(Debug)]
pub(super) struct Verifier {
    /// Without it any certificate will do, though the server must still hold its key.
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
        crypto::verify_tls12_signature(message, certificate, signature, &self.algorithms)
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
