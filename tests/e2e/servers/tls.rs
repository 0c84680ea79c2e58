//! One self-signed certificate, for every server that the engines will only reach over TLS.

use std::{
    net::TcpStream,
    sync::{Arc, LazyLock},
};

use rcgen::{CertifiedKey, KeyPair};
use rustls::{
    ClientConfig, ClientConnection, RootCertStore, ServerConfig, ServerConnection, StreamOwned,
    crypto::CryptoProvider, pki_types::PrivatePkcs8KeyDer,
};

static IDENTITY: LazyLock<CertifiedKey<KeyPair>> = LazyLock::new(|| {
    let names = ["localhost", "127.0.0.1", "*.blob.azure.test"];
    rcgen::generate_simple_self_signed(names.map(String::from)).unwrap()
});

pub fn certificate_pem() -> String {
    IDENTITY.cert.pem()
}

pub fn key_pem() -> String {
    IDENTITY.signing_key.serialize_pem()
}

pub(super) fn accept(stream: TcpStream) -> StreamOwned<ServerConnection, TcpStream> {
    static CONFIG: LazyLock<Arc<ServerConfig>> = LazyLock::new(|| {
        let key = PrivatePkcs8KeyDer::from(IDENTITY.signing_key.serialize_der());
        let config = ServerConfig::builder_with_provider(cryptography());
        let config = config.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
        Arc::new(config.with_single_cert(vec![IDENTITY.cert.der().clone()], key.into()).unwrap())
    });
    StreamOwned::new(ServerConnection::new(CONFIG.clone()).unwrap(), stream)
}

pub(super) fn connect(stream: TcpStream) -> StreamOwned<ClientConnection, TcpStream> {
    static CONFIG: LazyLock<Arc<ClientConfig>> = LazyLock::new(|| {
        let mut roots = RootCertStore::empty();
        roots.add(IDENTITY.cert.der().clone()).unwrap();
        let config = ClientConfig::builder_with_provider(cryptography());
        let config = config.with_safe_default_protocol_versions().unwrap();
        Arc::new(config.with_root_certificates(roots).with_no_client_auth())
    });
    StreamOwned::new(ClientConnection::new(CONFIG.clone(), "localhost".try_into().unwrap()).unwrap(), stream)
}

#[allow(
    deprecated,
    reason = "it lacks post-quantum algorithms, and the other provider needs a C build of its own"
)]
fn cryptography() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}
