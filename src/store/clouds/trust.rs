//! Which servers' certificates to accept: those that the engines do.

use super::SetupError;
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme,
    client::{
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
        verify_server_cert_signed_by_trust_anchor, verify_server_name,
    },
    crypto::{self, WebPkiSupportedAlgorithms},
    pki_types::{CertificateDer, ServerName, UnixTime, pem::PemObject},
    server::ParsedCertificate,
};
use std::{
    env,
    path::Path,
    sync::{Arc, LazyLock},
};

#[derive(Debug)]
pub enum Trust {
    System,
    Only(Roots),
    /// The backend's `insecure`.
    Anyone,
}

#[derive(Debug)]
pub struct Roots {
    certificates: Vec<CertificateDer<'static>>,
    store: RootCertStore,
}

static SYSTEM_ROOTS: LazyLock<Roots> = LazyLock::new(|| {
    let mut certificates = rustls_native_certs::load_native_certs().certs;
    // For Go, this variable replaces only the system's file of certificates, and not its directory.
    if env::var_os("SSL_CERT_FILE").is_some() && env::var_os("SSL_CERT_DIR").is_none() {
        let directory = Path::new("/etc/ssl/certs");
        certificates.extend(rustls_native_certs::load_certs_from_paths(None, Some(directory)).certs);
    }
    Roots::new(certificates)
});

impl Roots {
    fn new(certificates: Vec<CertificateDer<'static>>) -> Self {
        let mut store = RootCertStore::empty();
        store.add_parsable_certificates(certificates.iter().cloned());
        Self { certificates, store }
    }
}

impl Trust {
    pub fn in_bundle(path: &Path) -> Result<Self, SetupError> {
        let certificates: Vec<_> = CertificateDer::pem_file_iter(path)
            .map_err(|error| format!("cannot read the CA bundle {}: {error}", path.display()))?
            .map_while(Result::ok)
            .collect();
        if certificates.is_empty() {
            return Err(format!("the CA bundle {} has no certificate", path.display()).into());
        }
        Ok(Self::Only(Roots::new(certificates)))
    }

    pub fn into_config(self) -> Result<ClientConfig, Error> {
        #[allow(deprecated, reason = "ring has no post-quantum key exchange, but needs no large C build")]
        let provider = crypto::ring::default_provider();
        let verifier = Verifier { trust: self, algorithms: provider.signature_verification_algorithms };
        let config =
            ClientConfig::builder_with_provider(provider.into()).with_safe_default_protocol_versions()?;
        Ok(config.dangerous().with_custom_certificate_verifier(Arc::new(verifier)).with_no_client_auth())
    }
}

#[derive(Debug)]
struct Verifier {
    trust: Trust,
    algorithms: WebPkiSupportedAlgorithms,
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
        let roots = match &self.trust {
            Trust::System => &*SYSTEM_ROOTS,
            Trust::Only(roots) => roots,
            Trust::Anyone => return Ok(ServerCertVerified::assertion()),
        };
        let (parsed, algorithms) = (ParsedCertificate::try_from(certificate)?, self.algorithms.all);
        match verify_server_cert_signed_by_trust_anchor(&parsed, &roots.store, intermediates, now, algorithms)
        {
            // rustls refuses a server's certificate that is marked as an authority, as `openssl req -x509`
            // marks it. It has checked the dates by then. Go accepts one that is itself among the roots.
            Err(Error::InvalidCertificate(CertificateError::Other(_)))
                if roots.certificates.iter().any(|root| root.as_ref() == certificate.as_ref()) => {}
            result => result?,
        }
        verify_server_name(&parsed, name)?;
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
        crypto::verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use rcgen::{BasicConstraints, CertificateParams, IsCa, KeyPair};

    fn self_signed_authority(last_year: i32) -> CertificateDer<'static> {
        let mut params = CertificateParams::new(["s3.example".to_owned()]).unwrap();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.not_after = rcgen::date_time_ymd(last_year, 1, 1);
        params.self_signed(&KeyPair::generate().unwrap()).unwrap().der().clone()
    }

    #[test]
    fn a_self_signed_authority_passes_only_if_it_is_trusted_current_and_for_this_host() {
        let (current, expired) = (self_signed_authority(4000), self_signed_authority(2000));
        #[allow(deprecated)]
        let algorithms = crypto::ring::default_provider().signature_verification_algorithms;
        let trust = Trust::Only(Roots::new(vec![current.clone(), expired.clone()]));
        let verifier = Verifier { trust, algorithms };
        let passes = |certificate: &CertificateDer, host: &str| {
            verifier
                .verify_server_cert(certificate, &[], &host.try_into().unwrap(), &[], UnixTime::now())
                .is_ok()
        };
        assert!(passes(&current, "s3.example"));
        assert!(!passes(&current, "other.example"));
        assert!(!passes(&expired, "s3.example"));
        assert!(!passes(&self_signed_authority(4000), "s3.example"));
    }
}
