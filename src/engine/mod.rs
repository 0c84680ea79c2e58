//! What Terraform and OpenTofu mean: their arguments, states, plans, output and processes.

pub mod address;
pub mod args;
pub mod backend;
pub mod binary;
pub mod client;
pub mod config;
pub mod document;
pub mod encryption;
pub mod errors;
pub mod failure;
pub mod family;
pub mod identity;
pub mod inventory;
pub mod ledger;
pub mod load;
pub mod location;
pub mod lock_info;
pub mod look;
pub mod migration;
pub mod output;
pub mod plan;
pub mod plan_file;
pub mod snapshot;
pub mod state;
pub mod stream;
pub mod terragrunt;
pub mod variables;

/// A SHA-256 in hexadecimal: stands for content that must not be stored.
pub fn digest(bytes: impl AsRef<[u8]>) -> String {
    hex::encode(ring::digest::digest(&ring::digest::SHA256, bytes.as_ref()))
}
