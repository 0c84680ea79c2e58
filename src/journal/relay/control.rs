//! What the supervisor and the relay say to each other, in the way of `process/wire.rs`.

use crate::rundir::RunFile;
use serde::{Deserialize, Serialize};
use std::path::PathBuf;

/// A provider whose checksum and version have been checked.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Installed {
    /// Such as `registry.terraform.io/hashicorp/aws`.
    pub source: String,
    pub version: String,
    pub executable: PathBuf,
}

/// The supervisor's first message.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Setup {
    /// `apply` or `destroy`.
    pub command: String,
    pub providers: Vec<Installed>,
    /// The run has several `provider` blocks, and so may need several processes at once.
    pub several_configurations: bool,
    /// A private directory for sockets, which the relay removes when it ends.
    pub sockets: PathBuf,
    /// The run's directory, which has the journal and the engine's output.
    pub run_dir: PathBuf,
    /// What the calls do not carry, for the journal's first record. In JSON.
    pub facts: String,
    /// The engine applies a saved plan, so there is no plan phase.
    pub saved_plan: bool,
    /// The plan is to destroy everything.
    pub destroys: bool,
    /// The engine is started through a wrapper, which may give it another environment.
    pub wrapped: bool,
    /// A person is at a terminal, and the engine is in its foreground.
    pub at_terminal: bool,
    /// Each change waits until the journal is stored up to its intent.
    pub write_ahead: bool,
}

impl Setup {
    pub fn path(&self, file: RunFile) -> PathBuf {
        self.run_dir.join(file.name())
    }
}

/// It holds secrets, so it has no `Debug`.
#[derive(Serialize, Deserialize)]
pub struct StartingState {
    /// Plain JSON, or empty if there is no state.
    pub state: String,
    pub engine_version: String,
    pub opentofu: bool,
}

#[derive(Serialize, Deserialize)]
pub enum ToRelay {
    Setup(Setup),
    /// The answer to [`FromRelay::EngineCalled`]. Without the starting state, nothing more is journalled.
    Proceed(Option<StartingState>),
    /// The answer to [`FromRelay::Store`]. An error says why the changes that wait are refused.
    Stored(Result<(), String>),
    /// The engine has ended. The relay ends once the changes in flight are answered.
    Finish,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum FromRelay {
    /// The value of the engine's `TF_REATTACH_PROVIDERS` once the providers have started, or why they cannot.
    Started(Result<String, String>),
    /// The engine has called a provider, so it has taken its lock. Until [`ToRelay::Proceed`], it gets no
    /// answer that would let it change a resource or write its state.
    EngineCalled,
    /// Such an answer is being kept from it, so it cannot finish or unlock either.
    Holding,
    /// A stop has let the engine go before the gate opened.
    NoLongerHolding,
    /// The engine has changed resources without calling the relay, as when a wrapper drops the variable.
    Bypassed,
    /// Changes wait until the journal is stored, as far as it has been written.
    Store,
    /// With a store: whether any create has reached its provider and has no answer yet.
    Creating(bool),
    /// Nothing more is being journalled, for this reason.
    JournalFailed(String),
    /// A line of a provider's log, which the user has asked for with `TF_LOG`.
    Log(String),
    Crashed {
        provider: String,
        trace: String,
    },
    /// The relay's last word. Every provider has ended.
    Done,
}
