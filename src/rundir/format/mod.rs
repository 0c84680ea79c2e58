//! Every type that tfbelay stores. Their serde names never change, since stored runs must stay readable.

mod codes;
pub mod cut_short;
pub mod engine_end;
pub mod finding;
pub mod history;
pub mod import;
pub mod incomplete;
pub mod losses;
pub mod record;
pub mod report;
pub mod seal;
