//! moto's server, which stands in for S3 and DynamoDB. It takes any credentials.

use std::{net::SocketAddr, sync::LazyLock};

use serde_json::Value;

use super::{Request, Response, Server, unique_name};
use crate::support::cached;

/// Starts the server if need be. It speaks plain HTTP.
pub fn address() -> SocketAddr {
    const PORT: u16 = 21000;
    static SERVER: LazyLock<Server> = LazyLock::new(|| {
        let address = super::address(PORT);
        let arguments = format!("-H {} -p {PORT}", address.ip());
        let variables = [("AWS_EC2_METADATA_DISABLED", "true")];
        let ready = || signed(Request::new("GET", "/"), "s3").send(address).is_ok();
        Server::prepare().start(&cached("venv/bin/moto_server"), &arguments, &variables, ready)
    });
    LazyLock::force(&SERVER);
    super::address(PORT)
}

/// Makes a bucket in `us-east-1`, and returns its name.
pub fn new_bucket() -> String {
    let name = unique_name();
    s3(Request::new("PUT", &format!("/{name}"))).expect_success();
    name
}

/// Sends a request whose target is `/BUCKET/KEY`.
pub fn s3(request: Request) -> Response {
    signed(request, "s3").send(address()).unwrap()
}

#[track_caller]
pub fn dynamodb(operation: &str, input: &Value) -> Value {
    let request = Request::new("POST", "/")
        .with_header("X-Amz-Target", &format!("DynamoDB_20120810.{operation}"))
        .with_header("Content-Type", "application/x-amz-json-1.0")
        .with_body(input.to_string());
    signed(request, "dynamodb").send(address()).unwrap().expect_success().json()
}

/// moto reads the service and the region from the signature, and does not check it.
pub fn signed(request: Request, service: &str) -> Request {
    let scope = format!("test/20200101/us-east-1/{service}/aws4_request");
    request.with_header("Authorization", &format!("AWS4-HMAC-SHA256 Credential={scope}, Signature=0"))
}
