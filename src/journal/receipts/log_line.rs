//! One line of the AWS provider's log, which is a JSON record.

use super::{
    reply::Reply,
    types::{Row, row_of},
};
use serde::Deserialize;

/// A line that the provider wrote while it served a call for a type that has a row.
pub struct LogLine {
    pub row: &'static Row,
    /// The provider makes this up for each call of the engine.
    pub request_id: String,
    /// Set if the line reports a successful reply of the cloud.
    pub reply: Option<Reply>,
}

#[derive(Deserialize)]
struct Fields {
    tf_rpc: String,
    tf_req_id: String,
    tf_resource_type: String,
    #[serde(rename = "rpc.method", default)]
    service_and_operation: String,
    #[serde(rename = "http.status_code", default)]
    status: u16,
    #[serde(rename = "http.response.body", default)]
    body: String,
}

impl LogLine {
    /// `None` unless the line belongs to a create, an update or a destroy.
    pub fn of_a_change(line: &str) -> Option<Self> {
        Self::parse(line, "ApplyResourceChange")
    }

    pub fn of_a_refresh(line: &str) -> Option<Self> {
        Self::parse(line, "ReadResource")
    }

    fn parse(line: &str, method: &str) -> Option<Self> {
        // A provider writes thousands of lines for other calls, which need not be parsed.
        if !line.contains(method) {
            return None;
        }
        let fields: Fields = serde_json::from_str(line).ok()?;
        if fields.tf_rpc != method {
            return None;
        }
        let row = row_of(&fields.tf_resource_type)?;
        let operation = fields.service_and_operation.rsplit('/').next().unwrap_or_default();
        let reply = (200..300).contains(&fields.status).then(|| Reply::new(operation, &fields.body));
        Some(Self { row, request_id: fields.tf_req_id, reply })
    }
}
