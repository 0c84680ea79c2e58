//! The yardstick for `tfbelay check`: read a file, and let serde_json pass over it keeping nothing.

use std::{env, error::Error, fs};

use serde::de::IgnoredAny;

fn main() -> Result<(), Box<dyn Error>> {
    let path = env::args_os().nth(1).ok_or("usage: serde-pass FILE")?;
    serde_json::from_slice::<IgnoredAny>(&fs::read(path)?)?;
    Ok(())
}
