//! One call of the engine, under guard from before it starts until its state is repaired.

mod admission;
mod call;
mod checkpoint;
mod driver;
pub mod earlier_runs;
mod journalling;
mod last_resort;
mod prepare;
pub mod refusals;
mod stages;
mod start;
mod storing;

pub use call::EngineCall;
pub use stages::Finished;
