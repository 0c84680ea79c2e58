//! As much of gRPC as the relay needs, on plain HTTP/2. Messages stay bytes, so that calls and
//! fields which tfbelay does not know pass through unchanged.

use bytes::{BufMut, Bytes, BytesMut};
use h2::{RecvStream, SendStream, client::SendRequest, server::SendResponse};
use http::{HeaderMap, HeaderValue, Request, Response, request, response};
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use std::io;
use tokio::net::UnixStream;

/// Both sides are on this machine, so flow control would only slow a large schema down.
const WINDOW: u32 = 64 << 20;
const LARGEST_FRAME: u32 = 1 << 20;
/// A flag for compression, and the message's length.
const PREFIX: usize = 5;
const STATUS: &str = "grpc-status";

pub type Client = SendRequest<Bytes>;
pub type Responder = SendResponse<Bytes>;

#[derive(Clone, Copy)]
pub enum Status {
    Ok = 0,
    FailedPrecondition = 9,
    /// The engine reports this as a provider that did not respond.
    Unavailable = 14,
}

pub async fn accept(socket: UnixStream) -> Result<h2::server::Connection<UnixStream, Bytes>, h2::Error> {
    h2::server::Builder::new()
        .initial_window_size(WINDOW)
        .initial_connection_window_size(WINDOW)
        .max_frame_size(LARGEST_FRAME)
        .handshake(socket)
        .await
}

pub async fn connect(socket: UnixStream) -> Result<Client, h2::Error> {
    let (client, connection) = h2::client::Builder::new()
        .initial_window_size(WINDOW)
        .initial_connection_window_size(WINDOW)
        .max_frame_size(LARGEST_FRAME)
        .handshake(socket)
        .await?;
    tokio::task::spawn_local(connection);
    Ok(client)
}

/// The whole request of a call that has one message each way.
#[derive(Clone)]
pub struct Call {
    head: request::Parts,
    body: Bytes,
}

/// The whole reply to a [`Call`].
pub struct Reply {
    head: response::Parts,
    body: Bytes,
    trailers: Option<HeaderMap>,
}

impl Call {
    pub async fn read(request: Request<RecvStream>) -> Result<Self, h2::Error> {
        let (head, mut stream) = request.into_parts();
        Ok(Self { head, body: read_to_end(&mut stream).await? })
    }

    /// A call of the relay's own, with an empty message. `path` is like `/package.Service/Method`.
    pub fn empty(path: &str) -> Self {
        let request = Request::post(format!("http://localhost{path}"))
            .header("content-type", "application/grpc")
            .header("te", "trailers")
            .body(())
            .expect("the paths are constants");
        Self { head: request.into_parts().0, body: frame(&[]) }
    }

    pub fn message(&self) -> Option<Bytes> {
        only_message(&self.body)
    }

    /// Sends the call, and returns the reply as soon as it starts.
    pub async fn start(&self, client: &Client) -> Result<Response<RecvStream>, h2::Error> {
        let request = Request::from_parts(self.head.clone(), ());
        let (response, mut stream) = client.clone().ready().await?.send_request(request, false)?;
        stream.send_data(self.body.clone(), true)?;
        response.await
    }

    pub async fn send(&self, client: &Client) -> io::Result<Reply> {
        let response = self.start(client).await.map_err(io::Error::other)?;
        Reply::read(response).await.map_err(io::Error::other)
    }
}

impl Reply {
    async fn read(response: Response<RecvStream>) -> Result<Self, h2::Error> {
        let (head, mut stream) = response.into_parts();
        Ok(Self { head, body: read_to_end(&mut stream).await?, trailers: stream.trailers().await? })
    }

    pub fn with_message(message: &[u8]) -> Self {
        Self { body: frame(message), ..Self::without_message(Status::Ok, "") }
    }

    pub fn without_message(status: Status, text: &str) -> Self {
        let (mut head, ()) = Response::new(()).into_parts();
        head.headers.insert("content-type", HeaderValue::from_static("application/grpc"));
        Self { head, body: Bytes::new(), trailers: Some(trailers(status, text)) }
    }

    /// `None` if the call failed as a call. A provider's own errors are in the message.
    pub fn message(&self) -> Option<Bytes> {
        let succeeded = self.trailers.as_ref()?.get(STATUS)? == "0";
        if succeeded { only_message(&self.body) } else { None }
    }

    /// An engine that has gone needs no reply, so there is no error to return.
    pub fn deliver(self, mut responder: Responder) {
        let is_all_head = self.body.is_empty() && self.trailers.is_none();
        let Ok(mut stream) = responder.send_response(Response::from_parts(self.head, ()), is_all_head) else {
            return;
        };
        if !self.body.is_empty() {
            let _ = stream.send_data(self.body, self.trailers.is_none());
        }
        if let Some(trailers) = self.trailers {
            let _ = stream.send_trailers(trailers);
        }
    }
}

/// Passes on a call of any kind, piece by piece in both directions.
pub async fn pass_through(request: Request<RecvStream>, mut responder: Responder, client: &Client) {
    let (head, mut from_engine) = request.into_parts();
    let started = async { client.clone().ready().await?.send_request(Request::from_parts(head, ()), false) };
    let (response, mut to_provider) = match started.await {
        Ok(started) => started,
        Err(error) => return unavailable(&error).deliver(responder),
    };
    let upward = async {
        if copy(&mut from_engine, &mut to_provider).await.is_err() {
            to_provider.send_reset(h2::Reason::CANCEL);
        }
        // The reply decides when the call is over.
        std::future::pending().await
    };
    let downward = async {
        let (head, mut from_provider) = match response.await {
            Ok(response) => response.into_parts(),
            Err(error) => return unavailable(&error).deliver(responder),
        };
        // An error may come as one block of headers, with no trailers after it.
        let is_all_head = head.headers.contains_key(STATUS);
        let Ok(mut to_engine) = responder.send_response(Response::from_parts(head, ()), is_all_head) else {
            return;
        };
        if !is_all_head && let Err(error) = copy(&mut from_provider, &mut to_engine).await {
            let _ = to_engine.send_trailers(trailers(Status::Unavailable, &error.to_string()));
        }
    };
    tokio::select! {
        () = upward => {}
        () = downward => {}
    }
}

pub fn unavailable(cause: &impl ToString) -> Reply {
    Reply::without_message(Status::Unavailable, &cause.to_string())
}

/// Takes the first message off a stream's bytes, if all of it has come.
pub fn take_message(bytes: &mut BytesMut) -> Option<Bytes> {
    let end = PREFIX + message_length(bytes)?;
    (bytes.len() >= end).then(|| bytes.split_to(end).freeze().slice(PREFIX..))
}

pub async fn next_piece(stream: &mut RecvStream) -> Result<Option<Bytes>, h2::Error> {
    let Some(piece) = stream.data().await.transpose()? else { return Ok(None) };
    stream.flow_control().release_capacity(piece.len())?;
    Ok(Some(piece))
}

async fn copy(from: &mut RecvStream, to: &mut SendStream<Bytes>) -> Result<(), h2::Error> {
    while let Some(piece) = next_piece(from).await? {
        to.send_data(piece, false)?;
    }
    match from.trailers().await? {
        Some(trailers) => to.send_trailers(trailers),
        None => to.send_data(Bytes::new(), true),
    }
}

async fn read_to_end(stream: &mut RecvStream) -> Result<Bytes, h2::Error> {
    let mut body = BytesMut::new();
    while let Some(piece) = next_piece(stream).await? {
        body.extend_from_slice(&piece);
    }
    Ok(body.freeze())
}

fn message_length(bytes: &[u8]) -> Option<usize> {
    Some(u32::from_be_bytes(bytes.get(1..PREFIX)?.try_into().ok()?) as usize)
}

/// Neither engines nor providers compress their messages.
fn only_message(body: &Bytes) -> Option<Bytes> {
    let is_whole = PREFIX + message_length(body)? == body.len();
    (is_whole && body[0] == 0).then(|| body.slice(PREFIX..))
}

fn frame(message: &[u8]) -> Bytes {
    let mut framed = BytesMut::with_capacity(PREFIX + message.len());
    framed.put_u8(0);
    framed.put_u32(message.len() as u32);
    framed.put_slice(message);
    framed.freeze()
}

fn trailers(status: Status, text: &str) -> HeaderMap {
    // gRPC wants every byte outside printable ASCII as `%XX`.
    const ESCAPED: &AsciiSet = &CONTROLS.add(b'%');
    let escaped = utf8_percent_encode(text, ESCAPED).to_string();
    let mut trailers = HeaderMap::new();
    trailers.insert(STATUS, HeaderValue::from(status as u16));
    if let Ok(message) = HeaderValue::from_str(escaped.trim()) {
        trailers.insert("grpc-message", message);
    }
    trailers
}
