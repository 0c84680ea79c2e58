//! Turns each of the engine's calls into a question for the simulated cloud.

use std::{env, process, sync::OnceLock};

use prost::Message;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    net::TcpStream,
};

use crate::{Result, messages::*};

/// From the provider block that configured this process.
static REGION: OnceLock<Value> = OnceLock::new();

/// The two protocols give some methods different names, but number the fields used here alike.
pub async fn answer(method: &str, request: &[u8]) -> Result<Option<Vec<u8>>> {
    Ok(Some(match method {
        "GetSchema" | "GetProviderSchema" => ask::<Schemas>(json!({"call": "schema"})).await?.encode_to_vec(),
        "Configure" | "ConfigureProvider" => {
            let settings = ConfigureRequest::decode(request)?.config.to_json()?;
            REGION.get_or_init(|| settings["region"].clone());
            Vec::new()
        }
        "UpgradeResourceState" => {
            let UpgradeRequest { type_name, raw_state } = Message::decode(request)?;
            let stored: Value = serde_json::from_slice(&raw_state.json)?;
            let question = json!({"call": "upgrade", "type": type_name, "prior": stored});
            ask::<ObjectReply>(question).await?.encode_to_vec()
        }
        "ReadResource" => {
            let ObjectRequest { type_name, object } = Message::decode(request)?;
            let question = json!({"call": "read", "type": type_name, "prior": object.to_json()?});
            ask::<ObjectReply>(question).await?.encode_to_vec()
        }
        "ReadDataSource" => ask::<ObjectReply>(json!({"call": "data"})).await?.encode_to_vec(),
        "PlanResourceChange" => ask::<PlanReply>(change("plan", request)?).await?.encode_to_vec(),
        "ApplyResourceChange" => ask::<ApplyReply>(change("apply", request)?).await?.encode_to_vec(),
        "ImportResourceState" => {
            let ImportRequest { type_name, id } = Message::decode(request)?;
            ask::<ImportReply>(json!({"call": "import", "type": type_name, "id": id})).await?.encode_to_vec()
        }
        "Stop" | "StopProvider" => {
            ask::<Value>(json!({"call": "stop"})).await?;
            Vec::new()
        }
        _ if method.starts_with("Validate") || method == "PrepareProviderConfig" => Vec::new(),
        _ => return Ok(None),
    }))
}

fn change(call: &str, request: &[u8]) -> Result<Value> {
    let ChangeRequest { type_name, prior, wanted } = Message::decode(request)?;
    Ok(json!({"call": call, "type": type_name, "prior": prior.to_json()?, "wanted": wanted.to_json()?}))
}

async fn ask<Reply: DeserializeOwned>(mut question: Value) -> Result<Reply> {
    question["job"] = env::var("CLOUD_JOB")?.into();
    question["process"] = process::id().into();
    question["region"] = REGION.get().cloned().into();
    let mut cloud = TcpStream::connect(env::var("CLOUD_ADDRESS")?).await?;
    cloud.write_all(format!("{question}\n").as_bytes()).await?;
    let mut line = String::new();
    BufReader::new(cloud).read_line(&mut line).await?;

    let reply: Value = serde_json::from_str(&line)?;
    if reply == "panic" {
        eprintln!("panic: runtime error: invalid memory address or nil pointer dereference");
        process::exit(2);
    }
    Ok(serde_json::from_value(reply)?)
}
