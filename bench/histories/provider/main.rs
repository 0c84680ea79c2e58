//! The provider of the history tester's simulated cloud, for plugin protocols 5 and 6.
//!
//! It only translates. Each call goes to `clouds/simulated.py` as a line of JSON, and that file
//! decides what the answer is and when it comes.

mod calls;
mod messages;

use std::{env, error::Error, path::PathBuf, process, sync::Arc};

use base64::prelude::{BASE64_STANDARD_NO_PAD, Engine as _};
use bytes::{BufMut, Bytes, BytesMut};
use h2::{RecvStream, server::SendResponse};
use http::{HeaderMap, Request, Response};
use rustls::{ServerConfig, pki_types::PrivatePkcs8KeyDer};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::UnixListener,
};
use tokio_rustls::TlsAcceptor;

type Result<T> = std::result::Result<T, Box<dyn Error + Send + Sync>>;

/// Before each gRPC message come a flag for compression and the message's length.
const PREFIX_BYTES: usize = 5;
const STATUS_OK: u16 = 0;
const STATUS_UNIMPLEMENTED: u16 = 12;
const STATUS_INTERNAL: u16 = 13;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    // Like every real provider, it leaves an interrupt to the engine.
    let _interrupts = signal_hook_tokio::Signals::new([nix::libc::SIGINT])?;
    let protocol = env::var("CLOUD_PROTOCOL").map_err(|_| "only the history tester can run this provider")?;
    let directory = env::var_os("PLUGIN_UNIX_SOCKET_DIR").map_or_else(env::temp_dir, PathBuf::from);
    let socket = directory.join(format!("plugin{}", process::id()));
    let listener = UnixListener::bind(&socket)?;

    // An engine that wants TLS passes its own certificate, and trusts the one in the first line.
    let tls = env::var_os("PLUGIN_CLIENT_CERT").map(|_| new_identity()).transpose()?;
    let (acceptor, certificate) = tls.unzip();
    println!("1|{protocol}|unix|{}|grpc|{}", socket.display(), certificate.unwrap_or_default());

    loop {
        let (stream, _) = listener.accept().await?;
        let acceptor = acceptor.clone();
        tokio::spawn(async move {
            match acceptor {
                Some(acceptor) => serve(acceptor.accept(stream).await?).await,
                None => serve(stream).await,
            }
        });
    }
}

#[allow(deprecated, reason = "the other cryptography provider needs a C build of its own")]
fn new_identity() -> Result<(TlsAcceptor, String)> {
    let identity = rcgen::generate_simple_self_signed(["localhost".to_owned()])?;
    let key = PrivatePkcs8KeyDer::from(identity.signing_key.serialize_der());
    let mut config = ServerConfig::builder_with_provider(Arc::new(rustls::crypto::ring::default_provider()))
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(vec![identity.cert.der().clone()], key.into())?;
    config.alpn_protocols = vec![b"h2".to_vec()];
    Ok((Arc::new(config).into(), BASE64_STANDARD_NO_PAD.encode(identity.cert.der())))
}

async fn serve(stream: impl AsyncRead + AsyncWrite + Unpin) -> Result<()> {
    let mut connection = h2::server::handshake(stream).await?;
    while let Some((request, responder)) = connection.accept().await.transpose()? {
        tokio::spawn(respond(request, responder));
    }
    Ok(())
}

async fn respond(request: Request<RecvStream>, mut responder: SendResponse<Bytes>) -> Result<()> {
    let (status, message) = match answer(request).await {
        Ok(Some(message)) => (STATUS_OK, Some(message)),
        Ok(None) => (STATUS_UNIMPLEMENTED, None),
        Err(error) => {
            eprintln!("[ERROR] {error}");
            (STATUS_INTERNAL, None)
        }
    };
    let head = Response::builder().header("content-type", "application/grpc").body(())?;
    let mut stream = responder.send_response(head, false)?;
    if let Some(message) = message {
        let mut framed = BytesMut::new();
        framed.put_u8(0);
        framed.put_u32(message.len().try_into()?);
        framed.put_slice(&message);
        stream.send_data(framed.freeze(), false)?;
    }
    let mut trailers = HeaderMap::new();
    trailers.insert("grpc-status", status.into());
    Ok(stream.send_trailers(trailers)?)
}

/// `None` for a method that this provider does not have.
async fn answer(request: Request<RecvStream>) -> Result<Option<Vec<u8>>> {
    let (head, mut stream) = request.into_parts();
    let (service, method) = head.uri.path().rsplit_once('/').unwrap_or_default();
    if method == "Shutdown" {
        process::exit(0);
    }
    if !service.ends_with(".Provider") {
        return Ok(None);
    }
    let mut body = Vec::new();
    while let Some(piece) = stream.data().await.transpose()? {
        stream.flow_control().release_capacity(piece.len())?;
        body.extend_from_slice(&piece);
    }
    calls::answer(method, body.get(PREFIX_BYTES..).ok_or("the call has no message")?).await
}
