//! The certificate authority of one launch. Its key never leaves the launcher's memory.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, OnceLock};

use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, ExtendedKeyUsagePurpose, IsCa, KeyPair,
    KeyUsagePurpose,
};
use rustls::ServerConfig;
use rustls::pki_types::PrivatePkcs8KeyDer;
use tokio_rustls::TlsAcceptor;

use super::host::{bare, cryptography};
use crate::base::{Context, Result, locked, random_hex};
use crate::profile::Host;

#[derive(Default)]
pub struct Authority {
    issuer: OnceLock<Result<CertifiedIssuer<'static, KeyPair>>>,
    servers: Mutex<HashMap<Host, TlsAcceptor>>,
}

impl Authority {
    pub fn pem(&self) -> Result<String> {
        Ok(self.issuer()?.pem())
    }

    /// Ends TLS as `host`.
    pub fn acceptor(&self, host: &Host) -> Result<TlsAcceptor> {
        let mut servers = locked(&self.servers);
        if let Some(acceptor) = servers.get(host) {
            return Ok(acceptor.clone());
        }
        let server = self.certify(host).context(|| format!("cannot make a certificate for {host}"))?;
        Ok(servers.entry(host.clone()).or_insert(Arc::new(server).into()).clone())
    }

    fn issuer(&self) -> Result<&CertifiedIssuer<'static, KeyPair>> {
        let create = || {
            let mut params = CertificateParams::default();
            params.distinguished_name.push(DnType::CommonName, format!("pis broker {}", random_hex(8)));
            params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
            params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
            Ok(CertifiedIssuer::self_signed(params, KeyPair::generate()?)?)
        };
        self.issuer.get_or_init(create).as_ref().map_err(Clone::clone)
    }

    fn certify(&self, host: &Host) -> Result<ServerConfig> {
        let mut params = CertificateParams::new([bare(host)])?;
        params.distinguished_name.push(DnType::CommonName, "model provider, through pis");
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        // Python verifies strictly, and refuses a certificate without it.
        params.use_authority_key_identifier_extension = true;
        let key = KeyPair::generate()?;
        let certificate = params.signed_by(&key, self.issuer()?)?;
        let mut server = ServerConfig::builder_with_provider(cryptography())
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_single_cert(
                vec![certificate.into()],
                PrivatePkcs8KeyDer::from(key.serialize_der()).into(),
            )?;
        server.alpn_protocols = vec![b"http/1.1".to_vec()];
        Ok(server)
    }
}
