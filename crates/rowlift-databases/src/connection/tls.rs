//! TLS as a connection's options ask for it.

use std::net::IpAddr;
use std::sync::Arc;

use rowlift_core::{Error, Result};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::verify_server_cert_signed_by_trust_anchor;
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::{ClientConfig, ClientConnection, DigitallySignedStruct, RootCertStore, SignatureScheme};

use super::Connection;

pub const TLS_FIX: &str = "add ?ca=FILE to the URL to trust the server's own authority; ?tls=insecure encrypts \
    without checking the certificate, and ?tls=off does not encrypt";

pub struct Tls {
    pub config: ClientConfig,
    /// Go on without TLS if the server has none.
    pub optional: bool,
}

pub fn is_local(host: &str) -> bool {
    host == "localhost" || host.starts_with('/') || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
}

#[derive(Clone, Copy, PartialEq)]
enum Check {
    Nothing,
    Issuer,
    IssuerAndName,
}

/// By default the certificate is verified, except on this machine, where nothing is encrypted. `otherwise` gives
/// what the environment says of an option such as `sslmode`.
pub fn for_connection(
    connection: &Connection,
    host: &str,
    otherwise: &dyn Fn(&str) -> Option<String>,
) -> Result<Option<Tls>> {
    let option =
        |ours, psql| connection.option(ours).or(connection.option(psql)).map(String::from).or_else(|| otherwise(psql));
    let authority = option("ca", "sslrootcert").filter(|path| path != "system");
    let (check, optional) = match option("tls", "sslmode").as_deref() {
        None if is_local(host) && authority.is_none() => return Ok(None),
        Some("off" | "disable") => return Ok(None),
        None | Some("verify" | "verify-full") => (Check::IssuerAndName, false),
        Some("verify-ca") => (Check::Issuer, false),
        Some("require") if authority.is_some() => (Check::Issuer, false),
        Some("insecure" | "require") => (Check::Nothing, false),
        Some("prefer" | "allow") => (Check::Nothing, true),
        Some(other) => return Err(Error::new(format!("tls={other} is unknown")).fix("use verify, insecure or off")),
    };
    #[expect(
        deprecated,
        reason = "ring lacks post-quantum key exchange, and builds in a fraction of the time of aws-lc"
    )]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let algorithms = provider.signature_verification_algorithms;
    let failed = |error: rustls::Error| Error::new(error.to_string());
    let builder =
        ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions().map_err(failed)?;
    let roots = (check != Check::Nothing).then(|| roots(authority.as_deref())).transpose()?;
    let builder = match roots {
        Some(roots) if check == Check::IssuerAndName => builder.with_root_certificates(roots),
        roots => builder.dangerous().with_custom_certificate_verifier(Arc::new(Trusting(algorithms, roots))),
    };
    let config = match option("cert", "sslcert") {
        Some(path) => {
            let key_path = option("key", "sslkey").unwrap_or(path.clone());
            let key = PrivateKeyDer::from_pem_file(&key_path).map_err(|_| {
                Error::new(format!("cannot read a key from {key_path}")).fix("key= takes a PEM file with no passphrase")
            })?;
            builder.with_client_auth_cert(certificates(&path)?, key).map_err(failed)?
        }
        None => builder.with_no_client_auth(),
    };
    Ok(Some(Tls { config, optional }))
}

fn certificates(path: &str) -> Result<Vec<CertificateDer<'static>>> {
    let all: Result<Vec<_>, _> = CertificateDer::pem_file_iter(path).and_then(Iterator::collect);
    let all = all
        .map_err(|error| error.to_string())
        .and_then(|all| if all.is_empty() { Err("it holds no certificate".into()) } else { Ok(all) });
    all.map_err(|cause| Error::new(format!("cannot read {path}: {cause}")).fix("give a file of PEM certificates"))
}

/// Starts TLS on a socket.
pub fn client(host: &str, config: ClientConfig) -> Result<ClientConnection> {
    let name =
        ServerName::try_from(host.to_string()).map_err(|_| Error::new("the host's name is not valid").fix(TLS_FIX))?;
    ClientConnection::new(Arc::new(config), name).map_err(|error| Error::new(error.to_string()))
}

fn roots(authority: Option<&str>) -> Result<RootCertStore> {
    let certificates = authority.map_or_else(|| Ok(rustls_native_certs::load_native_certs().certs), certificates)?;
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(certificates);
    Ok(roots)
}

/// Accepts a certificate for any name: any at all, or one that these authorities issued.
#[derive(Debug)]
struct Trusting(WebPkiSupportedAlgorithms, Option<RootCertStore>);

type Verdict<T> = Result<T, rustls::Error>;

impl ServerCertVerifier for Trusting {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer,
        chain: &[CertificateDer],
        _: &ServerName,
        _: &[u8],
        now: UnixTime,
    ) -> Verdict<ServerCertVerified> {
        if let Some(roots) = &self.1 {
            verify_server_cert_signed_by_trust_anchor(&certificate.try_into()?, roots, chain, now, self.0.all)?;
        }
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
