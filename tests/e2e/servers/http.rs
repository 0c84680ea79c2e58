//! HTTP messages as they are on the wire. A front must pass signed requests on with nothing changed,
//! which HTTP clients and servers do not promise.

use std::{
    io::{self, BufRead, BufReader, Read, Write},
    net::{SocketAddr, TcpStream},
};

use serde_json::Value;

use super::tls;

type Headers = Vec<(String, String)>;

/// These describe one connection, so each side writes its own.
const FRAMING: [&str; 4] = ["connection", "content-length", "expect", "transfer-encoding"];

#[derive(Clone, Debug)]
pub struct Request {
    pub method: String,
    /// The path and the query.
    pub target: String,
    pub headers: Headers,
    pub body: Vec<u8>,
}

impl Request {
    pub fn new(method: &str, target: &str) -> Self {
        Self { method: method.into(), target: target.into(), headers: Vec::new(), body: Vec::new() }
    }

    pub fn with_header(mut self, name: &str, value: &str) -> Self {
        self.headers.push((name.into(), value.into()));
        self
    }

    pub fn with_body(self, body: impl Into<Vec<u8>>) -> Self {
        Self { body: body.into(), ..self }
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        find(&self.headers, name)
    }

    pub fn path(&self) -> &str {
        self.target.split_once('?').map_or(&self.target, |(path, _)| path)
    }

    pub fn parameter(&self, name: &str) -> Option<String> {
        let mut pairs = url::form_urlencoded::parse(self.target.split_once('?')?.1.as_bytes());
        Some(pairs.find(|pair| pair.0 == name)?.1.into())
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.body).into()
    }

    /// `Null` if the body is not JSON.
    pub fn json(&self) -> Value {
        serde_json::from_slice(&self.body).unwrap_or_default()
    }

    pub fn send(&self, server: SocketAddr) -> io::Result<Response> {
        self.exchange(TcpStream::connect(server)?, server)
    }

    pub fn send_over_tls(&self, server: SocketAddr) -> io::Result<Response> {
        self.exchange(tls::connect(TcpStream::connect(server)?), server)
    }

    fn exchange(&self, mut stream: impl Read + Write, server: SocketAddr) -> io::Result<Response> {
        let mut head = format!("{} {} HTTP/1.1\r\nConnection: close\r\n", self.method, self.target);
        if self.header("host").is_none() {
            head += &format!("Host: {server}\r\n");
        }
        write_message(&mut stream, head, &self.headers, self.body.len(), &self.body)?;

        let mut stream = BufReader::new(stream);
        let (first_line, headers) = read_head(&mut stream)?;
        let status = first_line.split(' ').nth(1).and_then(|code| code.parse().ok()).ok_or_else(malformed)?;
        let body = if self.method == "HEAD" { Vec::new() } else { read_body(&mut stream, &headers)? };
        Ok(Response { status, headers, body })
    }

    pub(super) fn read(stream: &mut BufReader<impl Read + Write>) -> io::Result<Self> {
        let (first_line, headers) = read_head(stream)?;
        let mut words = first_line.split(' ');
        let (method, target) = words.next().zip(words.next()).ok_or_else(malformed)?;
        if find(&headers, "expect").is_some() {
            stream.get_mut().write_all(b"HTTP/1.1 100 Continue\r\n\r\n")?;
        }
        let body = read_body(stream, &headers)?;
        Ok(Self { method: method.into(), target: target.into(), headers, body })
    }
}

#[derive(Debug)]
pub struct Response {
    pub status: u16,
    pub headers: Headers,
    pub body: Vec<u8>,
}

impl Response {
    pub fn new(status: u16, body: impl Into<Vec<u8>>) -> Self {
        Self { status, headers: Vec::new(), body: body.into() }
    }

    pub fn of_json(status: u16, body: &Value) -> Self {
        Self::new(status, body.to_string()).with_header("Content-Type", "application/json")
    }

    pub fn with_header(mut self, name: &str, value: &str) -> Self {
        self.headers.push((name.into(), value.into()));
        self
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        find(&self.headers, name)
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.body).into()
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_slice(&self.body).expect("the answer is not JSON")
    }

    #[track_caller]
    pub fn expect_success(self) -> Self {
        assert!((200..300).contains(&self.status), "the server answered {}: {}", self.status, self.text());
        self
    }

    /// `None` for 404. Any other failure fails the test.
    #[track_caller]
    pub fn found(self) -> Option<Self> {
        if self.status == 404 { None } else { Some(self.expect_success()) }
    }

    pub(super) fn write(&self, stream: &mut impl Write) -> io::Result<()> {
        let reason = http::StatusCode::from_u16(self.status).ok().and_then(|code| code.canonical_reason());
        let head = format!("HTTP/1.1 {} {}\r\n", self.status, reason.unwrap_or_default());
        // The answer to HEAD has a length and no body.
        let length = self.header("content-length").and_then(|length| length.parse().ok());
        write_message(stream, head, &self.headers, length.unwrap_or(self.body.len()), &self.body)
    }
}

fn find<'a>(headers: &'a Headers, name: &str) -> Option<&'a str> {
    Some(&headers.iter().find(|header| header.0.eq_ignore_ascii_case(name))?.1)
}

fn malformed() -> io::Error {
    io::ErrorKind::InvalidData.into()
}

fn write_message(
    stream: &mut impl Write,
    mut head: String,
    headers: &Headers,
    length: usize,
    body: &[u8],
) -> io::Result<()> {
    for (name, value) in headers.iter().filter(|header| !FRAMING.contains(&&*header.0.to_lowercase())) {
        head += &format!("{name}: {value}\r\n");
    }
    head += &format!("Content-Length: {length}\r\n\r\n");
    stream.write_all(&[head.as_bytes(), body].concat())?;
    stream.flush()
}

fn read_line(stream: &mut impl BufRead) -> io::Result<String> {
    stream.lines().next().ok_or(io::ErrorKind::UnexpectedEof)?
}

fn read_head(stream: &mut impl BufRead) -> io::Result<(String, Headers)> {
    let first_line = read_line(stream)?;
    let mut headers = Vec::new();
    while let Some((name, value)) = read_line(stream)?.split_once(':') {
        headers.push((name.into(), value.trim().into()));
    }
    Ok((first_line, headers))
}

fn read_body(stream: &mut impl BufRead, headers: &Headers) -> io::Result<Vec<u8>> {
    if find(headers, "transfer-encoding") != Some("chunked") {
        let length = find(headers, "content-length").unwrap_or("0").parse().map_err(|_| malformed())?;
        let mut body = vec![0; length];
        stream.read_exact(&mut body)?;
        return Ok(body);
    }
    let mut body = Vec::new();
    loop {
        let length = usize::from_str_radix(&read_line(stream)?, 16).map_err(|_| malformed())?;
        let mut chunk = vec![0; length];
        stream.read_exact(&mut chunk)?;
        read_line(stream)?;
        if length == 0 {
            return Ok(body);
        }
        body.extend(chunk);
    }
}
