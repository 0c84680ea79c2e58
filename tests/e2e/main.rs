//! Black-box tests: the built binary, supervising real engines and providers. Run them with `scripts/test`.
#![cfg(target_os = "linux")]

pub mod support;
