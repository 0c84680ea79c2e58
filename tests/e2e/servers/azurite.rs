//! Azurite, Microsoft's emulator of Azure Blob Storage. It checks signatures.

use std::{net::SocketAddr, sync::LazyLock};

use base64::prelude::{BASE64_STANDARD, Engine as _};
use ring::hmac;

use super::{Request, Response, Server, unique_name};
use crate::support::cached;

/// Not Azurite's usual `devstoreaccount1`, which Terraform signs in a way that Azurite refuses.
pub const ACCOUNT: &str = "tests";
pub const KEY: &str = "bm90IGEgc2VjcmV0";

/// Starts the server if need be. It speaks plain HTTP, and a blob is at `/ACCOUNT/CONTAINER/NAME`.
pub fn address() -> SocketAddr {
    const PORT: u16 = 21001;
    static SERVER: LazyLock<Server> = LazyLock::new(|| {
        let address = super::address(PORT);
        let script = cached("tools/azurite/node_modules/.bin/azurite-blob");
        let arguments = format!(
            "{} --blobHost {} --blobPort {PORT} \
             --inMemoryPersistence --skipApiVersionCheck --loose --disableTelemetry --silent",
            shell_words::quote(script.to_str().unwrap()),
            address.ip()
        );
        let accounts = format!("{ACCOUNT}:{KEY}");
        let ready = || Request::new("GET", "/").send(address).is_ok();
        Server::prepare().start(
            &cached("tools/node/bin/node"),
            &arguments,
            &[("AZURITE_ACCOUNTS", &accounts)],
            ready,
        )
    });
    LazyLock::force(&SERVER);
    super::address(PORT)
}

/// Makes a container, and returns its name.
pub fn new_container() -> String {
    let name = unique_name();
    call(Request::new("PUT", &format!("/{name}?restype=container"))).expect_success();
    name
}

/// Signs and sends a request whose target is `/CONTAINER/NAME`. It has no body, and only `x-ms-` headers.
pub fn call(request: Request) -> Response {
    let now = jiff::fmt::rfc2822::DateTimePrinter::new().timestamp_to_rfc9110_string(&jiff::Timestamp::now());
    let mut request =
        request.with_header("x-ms-date", &now.unwrap()).with_header("x-ms-version", "2021-08-06");
    request.target = format!("/{ACCOUNT}{}", request.target);
    request.headers.sort();
    let query = request.target.split_once('?').map_or("", |(_, query)| query);
    let mut parameters: Vec<_> = url::form_urlencoded::parse(query.as_bytes()).collect();
    parameters.sort();

    // The method, eleven standard headers that are all empty here, Azure's own headers, and the resource.
    let mut text = request.method.clone() + &"\n".repeat(12);
    text.extend(request.headers.iter().map(|(name, value)| format!("{name}:{value}\n")));
    text += &format!("/{ACCOUNT}{}", request.path());
    text.extend(parameters.iter().map(|(name, value)| format!("\n{name}:{value}")));

    let key = hmac::Key::new(hmac::HMAC_SHA256, &BASE64_STANDARD.decode(KEY).unwrap());
    let signature = BASE64_STANDARD.encode(hmac::sign(&key, text.as_bytes()));
    request.with_header("Authorization", &format!("SharedKey {ACCOUNT}:{signature}")).send(address()).unwrap()
}
