//! `tfbelay check`.

use crate::{engine::state, exit, sys::say::say};
use std::path::PathBuf;

/// Say whether each file is usable state, as the gate before an upload
#[derive(clap::Args)]
pub struct Args {
    /// The files to check
    #[arg(required = true, value_name = "STATE")]
    files: Vec<PathBuf>,
}

pub fn run(args: &Args) -> u8 {
    let mut code = 0;
    for file in &args.files {
        let name = file.display();
        match state::inspect(file) {
            Ok(summary) => {
                let content =
                    summary.resources.map_or("encrypted".to_owned(), |count| format!("resources: {count}"));
                say(
                    "state-usable",
                    format!("{name} is usable state (serial {}, {content}).", summary.serial),
                );
            }
            Err(why) => {
                say(
                    "state-unusable",
                    format!(
                        "{name} {why}. {}",
                        why.mend().unwrap_or("Do not use it in place of a good state.")
                    ),
                );
                code = exit::NEEDS_PERSON;
            }
        }
    }
    code
}
