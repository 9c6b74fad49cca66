//! TLS as a connection's options ask for it.

use std::net::IpAddr;
use std::sync::Arc;

use rowlift_core::{Error, Result};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme};

use crate::Connection;

pub const TLS_FIX: &str = "add ?ca=FILE to the URL to trust the server's own authority; ?tls=insecure encrypts \
    without checking the certificate, and ?tls=off does not encrypt";

pub struct Tls {
    pub config: ClientConfig,
    /// Go on without TLS if the server has none.
    pub optional: bool,
}

/// By default the certificate is verified, except on this machine, where nothing is encrypted.
pub fn for_connection(connection: &Connection, host: &str) -> Result<Option<Tls>> {
    let authority = connection.option("ca").or(connection.option("sslrootcert")).filter(|path| *path != "system");
    let is_local =
        host == "localhost" || host.starts_with('/') || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback());
    let (verify, optional) = match connection.option("tls").or(connection.option("sslmode")) {
        None if is_local && authority.is_none() => return Ok(None),
        Some("off" | "disable") => return Ok(None),
        None | Some("verify" | "verify-ca" | "verify-full") => (true, false),
        Some("insecure") => (false, false),
        Some("require") => (authority.is_some(), false),
        Some("prefer" | "allow") => (false, true),
        Some(other) => return Err(Error::new(format!("tls={other} is unknown")).fix("use verify, insecure or off")),
    };
    #[expect(
        deprecated,
        reason = "ring lacks post-quantum key exchange, and builds in a fraction of the time of aws-lc"
    )]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let trusting = Trusting(provider.signature_verification_algorithms);
    let builder = ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
    let builder = builder.map_err(|error| Error::new(error.to_string()))?;
    let builder = if verify {
        builder.with_root_certificates(roots(authority)?)
    } else {
        builder.dangerous().with_custom_certificate_verifier(Arc::new(trusting))
    };
    Ok(Some(Tls { config: builder.with_no_client_auth(), optional }))
}

fn roots(authority: Option<&str>) -> Result<RootCertStore> {
    let certificates = match authority {
        Some(path) => CertificateDer::pem_file_iter(path).and_then(Iterator::collect).map_err(|error| {
            Error::new(format!("cannot read {path}: {error}")).fix("ca= takes a file of PEM certificates")
        })?,
        None => rustls_native_certs::load_native_certs().certs,
    };
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(certificates);
    Ok(roots)
}

/// Accepts any certificate, for `tls=insecure`.
#[derive(Debug)]
struct Trusting(WebPkiSupportedAlgorithms);

type Verdict<T> = Result<T, rustls::Error>;

impl ServerCertVerifier for Trusting {
    fn verify_server_cert(
        &self,
        _: &CertificateDer,
        _: &[CertificateDer],
        _: &ServerName,
        _: &[u8],
        _: UnixTime,
    ) -> Verdict<ServerCertVerified> {
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Verdict<HandshakeSignatureValid> {
        verify_tls12_signature(message, certificate, signature, &self.0)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Verdict<HandshakeSignatureValid> {
        verify_tls13_signature(message, certificate, signature, &self.0)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.supported_schemes()
    }
}
