//! A certificate authority that no system trusts, and a server certificate from it.

use std::sync::Arc;

use rcgen::{BasicConstraints, Certificate, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::pki_types::PrivateKeyDer;
use tokio_rustls::rustls::{ServerConfig, crypto};

pub struct Authority {
    root_file: tempfile::NamedTempFile,
    pub certificate: Certificate,
    pub key: KeyPair,
}

impl Authority {
    /// The server's certificate is good for this host name or address alone.
    pub fn certifying(host: &str) -> Self {
        let mut root = CertificateParams::default();
        root.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        root.distinguished_name.push(DnType::CommonName, "polld test root");
        let root = CertifiedIssuer::self_signed(root, KeyPair::generate().unwrap()).unwrap();
        let root_file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&root_file, root.pem()).unwrap();

        let key = KeyPair::generate().unwrap();
        let certificate = CertificateParams::new([host.to_owned()]).unwrap().signed_by(&key, &root).unwrap();
        Self { root_file, certificate, key }
    }

    /// The path of the root certificate, in PEM.
    pub fn root_file(&self) -> &str {
        self.root_file.path().to_str().unwrap()
    }

    pub(super) fn acceptor(&self) -> TlsAcceptor {
        let key = PrivateKeyDer::Pkcs8(self.key.serialize_der().into());
        let config = ServerConfig::builder_with_provider(crypto::aws_lc_rs::default_provider().into())
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_no_client_auth()
            .with_single_cert(vec![self.certificate.der().clone()], key)
            .unwrap();
        Arc::new(config).into()
    }
}
