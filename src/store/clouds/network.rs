//! The one HTTP client of a store, for its objects and for signing in.

use super::{SetupError, proxy::Proxies, trust::Trust};
use crate::store::settings::Settings;
use bytes::Bytes;
use http::{HeaderMap, StatusCode};
use object_store::{
    ClientOptions,
    client::{HttpClient, HttpConnector, HttpError, HttpErrorKind, HttpRequest, HttpResponse, HttpService},
};
use std::{error::Error, fmt, io, time::Duration};

/// Off a cloud's own machines, its metadata service never answers.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const TIME_TO_SIGN_IN: Duration = Duration::from_secs(20);

/// It carries object_store's requests too, and turns each refusal of those into a [`Rejection`].
#[derive(Clone, Debug)]
pub struct Network {
    client: reqwest::Client,
    /// Added to each write of an object. They are not signed.
    pub write_headers: HeaderMap,
    /// Added to each read of an object.
    pub read_headers: HeaderMap,
}

impl Network {
    pub fn new(settings: &Settings, trust: Trust) -> Result<Self, SetupError> {
        let proxies = Proxies::of(settings);
        let client = reqwest::Client::builder()
            .user_agent(concat!("tfbelay/", env!("CARGO_PKG_VERSION")))
            .proxy(reqwest::Proxy::custom(move |url| proxies.choose(url)))
            .tls_backend_preconfigured(trust.into_config()?)
            .connect_timeout(CONNECT_TIMEOUT);
        Ok(Self { client: client.build()?, write_headers: HeaderMap::new(), read_headers: HeaderMap::new() })
    }

    /// For a request that signs in. Any status is an answer.
    pub async fn sign_in(&self, request: http::Request<Bytes>) -> reqwest::Result<http::Response<Bytes>> {
        let mut request = reqwest::Request::try_from(request)?;
        *request.timeout_mut() = Some(TIME_TO_SIGN_IN);
        let received = self.client.execute(request).await?;
        let mut response = http::Response::new(Bytes::new());
        *response.status_mut() = received.status();
        *response.headers_mut() = received.headers().clone();
        *response.body_mut() = received.bytes().await?;
        Ok(response)
    }

    async fn send(&self, mut request: HttpRequest, headers: &HeaderMap) -> Result<HttpResponse, HttpError> {
        request.headers_mut().extend(headers.clone());
        HttpService::call(&self.client, request).await
    }

    async fn send_with_headers(&self, request: HttpRequest) -> Result<HttpResponse, HttpError> {
        let is_listing = request.uri().query().is_some();
        match request.method().as_str() {
            "PUT" => self.send(request, &self.write_headers).await,
            "GET" | "HEAD" if !is_listing && !self.read_headers.is_empty() => {
                let response = self.send(request.clone(), &self.read_headers).await?;
                // An object that was written without the customer's key cannot be read with it.
                if response.status() == StatusCode::BAD_REQUEST {
                    return self.send(request, &HeaderMap::new()).await;
                }
                Ok(response)
            }
            _ => self.send(request, &HeaderMap::new()).await,
        }
    }
}

impl HttpConnector for Network {
    fn connect(&self, _: &ClientOptions) -> object_store::Result<HttpClient> {
        Ok(HttpClient::new(self.clone()))
    }
}

#[async_trait::async_trait]
impl HttpService for Network {
    async fn call(&self, request: HttpRequest) -> Result<HttpResponse, HttpError> {
        let response = self.send_with_headers(request).await?;
        if response.status().is_success() {
            return Ok(response);
        }
        let (head, body) = response.into_parts();
        let rejection = Rejection::new(head.status, &body.bytes().await?);
        // These say that an object is absent or already there, which object_store must see for itself.
        if matches!(head.status.as_u16(), 304 | 404 | 409 | 412) && !rejection.is_for_lack_of_bucket() {
            return Ok(HttpResponse::from_parts(head, Bytes::new().into()));
        }
        // object_store repeats a request that has failed with the first kind.
        let kind = if rejection.is_transient() { HttpErrorKind::Request } else { HttpErrorKind::Unknown };
        Err(HttpError::new(kind, rejection))
    }
}

/// An answer that says no. A server's text may repeat the request's token, so only its code is kept.
#[derive(Debug, PartialEq)]
pub struct Rejection {
    pub status: StatusCode,
    pub code: Option<String>,
}

impl Rejection {
    pub fn new(status: StatusCode, body: &[u8]) -> Self {
        let body = String::from_utf8_lossy(body);
        let is_code = |code: &&str| code.len() <= 64 && code.bytes().all(|byte| byte.is_ascii_alphanumeric());
        Self { status, code: xml_field(&body, "Code").filter(is_code).map(str::to_owned) }
    }

    pub fn is_denial(&self) -> bool {
        matches!(self.status.as_u16(), 401 | 403) || self.has_code(&["ExpiredToken", "InvalidToken"])
    }

    pub fn is_transient(&self) -> bool {
        matches!(self.status.as_u16(), 408 | 429 | 500 | 502..)
            || self.has_code(&["RequestTimeout", "Throttling", "IDPCommunicationError"])
    }

    pub fn is_for_lack_of_bucket(&self) -> bool {
        self.has_code(&["NoSuchBucket", "ContainerNotFound", "ContainerBeingDeleted"])
    }

    fn has_code(&self, codes: &[&str]) -> bool {
        self.code.as_deref().is_some_and(|code| codes.contains(&code))
    }
}

impl fmt::Display for Rejection {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "HTTP {}", self.status.as_u16())?;
        self.code.as_ref().map_or(Ok(()), |code| write!(formatter, ", {code}"))
    }
}

impl Error for Rejection {}

/// The text of the first element of this name, for values that never need escaping.
pub fn xml_field<'a>(xml: &'a str, name: &str) -> Option<&'a str> {
    let (_, rest) = xml.split_once(&format!("<{name}>"))?;
    Some(rest.split_once('<')?.0.trim())
}

/// Trying again will not make a certificate acceptable.
pub fn is_certificate_error(error: &(dyn Error + 'static)) -> bool {
    // `source` passes over the error that an `io::Error` wraps.
    let cause = match error.downcast_ref::<io::Error>().and_then(io::Error::get_ref) {
        Some(wrapped) => Some(wrapped as &(dyn Error + 'static)),
        None => error.source(),
    };
    matches!(error.downcast_ref(), Some(rustls::Error::InvalidCertificate(_)))
        || cause.is_some_and(is_certificate_error)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rejection_keeps_nothing_of_the_servers_text_but_a_plain_code() {
        let shown = |body: &str| Rejection::new(StatusCode::BAD_REQUEST, body.as_bytes()).to_string();
        assert_eq!(shown("<Code>ExpiredToken</Code><Token>hunter2</Token>"), "HTTP 400, ExpiredToken");
        assert_eq!(shown("<Code>token=hunter2</Code>"), "HTTP 400");
        assert_eq!(shown("hunter2"), "HTTP 400");
    }
}
