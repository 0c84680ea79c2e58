//! A mock of one Google Cloud Storage bucket: the part of the XML API that the store uses.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex, MutexGuard},
    time::Duration,
};

use jiff::Timestamp;

use crate::servers::{Front, Request, Response};

pub const NAME: &str = "bucket";
/// Small, so that every test also reads a listing in pages.
const PAGE: usize = 25;

#[derive(Clone, Default)]
pub struct Bucket(Arc<Mutex<Contents>>);

#[derive(Default)]
pub struct Contents {
    pub objects: BTreeMap<String, (Vec<u8>, Timestamp)>,
    /// Every object that was ever written, in order.
    pub written: Vec<(String, Vec<u8>)>,
    /// How much later than its usual time the bucket's clock is.
    pub clock_ahead: Duration,
    pub delay: Duration,
    pub ignores_conditions: bool,
    /// This many writes take effect and are then answered with an error.
    pub replies_to_lose: usize,
    /// This many requests are answered with 503.
    pub requests_to_fail: usize,
    pub is_deleted: bool,
}

impl Bucket {
    /// One machine's own way to the bucket, which a test can cut.
    pub fn front(&self) -> Front {
        let bucket = self.clone();
        Front::start(move |request| {
            let delay = bucket.contents().delay;
            std::thread::sleep(delay);
            Ok(bucket.contents().answer(request))
        })
    }

    pub fn contents(&self) -> MutexGuard<'_, Contents> {
        self.0.lock().unwrap()
    }

    pub fn names(&self) -> Vec<String> {
        self.contents().objects.keys().cloned().collect()
    }

    /// Whether a piece that is stored now has this text in the clear.
    pub fn holds(&self, text: &str) -> bool {
        self.contents().objects.values().any(|(bytes, _)| String::from_utf8_lossy(bytes).contains(text))
    }
}

/// Years from any machine's clock, so that no takeover can work by comparing the two.
pub const CLOCK_BEHIND: Duration = Duration::from_secs(100_000_000);

impl Contents {
    fn now(&self) -> Timestamp {
        Timestamp::now() - CLOCK_BEHIND + self.clock_ahead
    }

    fn answer(&mut self, request: &Request) -> Response {
        let path = request.path().replace("%2F", "/").replace("%2D", "-").replace("%2E", ".");
        if self.requests_to_fail > 0 {
            self.requests_to_fail -= 1;
            return Response::new(503, "<Error><Code>SlowDown</Code></Error>");
        }
        let name = path.strip_prefix(&format!("/{NAME}")).map(|name| name.trim_start_matches('/'));
        let Some(name) = name.filter(|_| !self.is_deleted) else {
            return Response::new(404, "<Error><Code>NoSuchBucket</Code></Error>");
        };
        let absent = || Response::new(404, "");
        match request.method.as_str() {
            "GET" if name.is_empty() => self.list(request),
            "PUT" => self.put(name, request),
            "DELETE" => self.objects.remove(name).map_or_else(absent, |_| Response::new(204, "")),
            method => {
                let Some((bytes, written)) = self.objects.get(name) else { return absent() };
                let date = jiff::fmt::rfc2822::DateTimePrinter::new().timestamp_to_rfc9110_string(written);
                Response::new(200, if method == "HEAD" { Vec::new() } else { bytes.clone() })
                    .with_header("Content-Length", &bytes.len().to_string())
                    .with_header("Last-Modified", &date.unwrap())
                    .with_header("ETag", "\"1\"")
            }
        }
    }

    fn put(&mut self, name: &str, request: &Request) -> Response {
        let only_if_absent = request.header("x-goog-if-generation-match") == Some("0");
        if only_if_absent && !self.ignores_conditions && self.objects.contains_key(name) {
            return Response::new(412, "");
        }
        self.objects.insert(name.to_owned(), (request.body.clone(), self.now()));
        self.written.push((name.to_owned(), request.body.clone()));
        if self.replies_to_lose > 0 {
            self.replies_to_lose -= 1;
            return Response::new(502, "");
        }
        Response::new(200, "").with_header("ETag", "\"1\"")
    }

    fn list(&self, request: &Request) -> Response {
        let parameter = |name| request.parameter(name).unwrap_or_default();
        let (prefix, after) = (parameter("prefix"), parameter("continuation-token"));
        let matching = self.objects.iter().filter(|(name, _)| name.starts_with(&prefix) && **name > after);
        let page: Vec<_> = matching.take(PAGE).collect();

        let mut xml = String::from("<ListBucketResult>");
        for (name, (bytes, written)) in &page {
            let size = bytes.len();
            xml += &format!(
                "<Contents><Key>{name}</Key><Size>{size}</Size><LastModified>{written}</LastModified></Contents>"
            );
        }
        if let Some((last, _)) = page.get(PAGE - 1) {
            xml += &format!("<NextContinuationToken>{last}</NextContinuationToken>");
        }
        Response::new(200, xml + "</ListBucketResult>")
    }
}
