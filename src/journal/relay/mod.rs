//! Stands between the engine and its providers, and journals each call as it passes.
//!
//! ```text
//! engine --TF_REATTACH_PROVIDERS--> relay --> the real providers, started by the relay
//!                                     '--> the journal in the run's directory
//! ```
//!
//! The relay is a process of its own. It outlives a killed supervisor while the engine works on, and a
//! killed engine while changes finish. `docs/design/relay.md` gives the reasons for its design.

// In the supervisor.
pub mod control;
pub mod link;
pub mod sockets;

// In both.
pub mod inheritance;
pub mod peer;

// In a program that a provisioner starts.
pub mod nested;

// In the relay's process.
mod addresses;
mod calls;
mod creates;
mod engines;
mod grpc;
mod logs;
mod outbox;
mod pool;
mod provider;
mod receipts;
mod recorder;
mod refusal;
pub mod server;
mod state;
mod stops;
mod store_gate;
