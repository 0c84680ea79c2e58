//! Reads `.terraform.lock.hcl`.

use hcl_edit::structure::{Block, Body};
use std::{fs, io, path::Path};

const NAME: &str = ".terraform.lock.hcl";

#[derive(Clone, Debug)]
pub struct Locked {
    /// Such as `registry.terraform.io/hashicorp/aws`.
    pub source: String,
    pub version: String,
    pub hashes: Vec<String>,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{NAME} cannot be read: {0}")]
    Unreadable(io::Error),
    #[error("tfbelay cannot parse {NAME}")]
    Syntax,
}

impl Locked {
    pub fn type_name(&self) -> &str {
        self.source.rsplit('/').next().unwrap_or_default()
    }

    /// Whether a source address as users write it may mean this provider. The host that is left out
    /// depends on the engine, so any will do.
    pub fn may_be(&self, written: &str) -> bool {
        let written = written.to_ascii_lowercase().replacen(":443/", "/", 1);
        match written.matches('/').count() {
            0 => self.source.ends_with(&format!("/hashicorp/{written}")),
            1 => self.source.ends_with(&format!("/{written}")),
            _ => self.source == written,
        }
    }
}

/// A directory with no lock file has no providers.
pub fn read(work_dir: &Path) -> Result<Vec<Locked>, Error> {
    match fs::read_to_string(work_dir.join(NAME)) {
        Ok(text) => parse(&text).ok_or(Error::Syntax),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Vec::new()),
        Err(error) => Err(Error::Unreadable(error)),
    }
}

pub fn parse(text: &str) -> Option<Vec<Locked>> {
    let body: Body = text.trim_start_matches('\u{feff}').parse().ok()?;
    body.get_blocks("provider").map(entry).collect()
}

fn entry(block: &Block) -> Option<Locked> {
    let mut hashes = Vec::new();
    if let Some(list) = block.body.get_attribute("hashes") {
        for hash in list.value.as_array()? {
            hashes.push(hash.as_str()?.to_owned());
        }
    }
    let source = block.labels.first()?.as_str().to_owned();
    let version = block.body.get_attribute("version")?.value.as_str()?.to_owned();
    // Both become parts of a path.
    let parts: Vec<&str> = source.split('/').chain(version.split('/')).collect();
    let is_plain = parts.len() == 4 && parts.iter().all(|part| !part.is_empty() && !part.starts_with('.'));
    is_plain.then_some(Locked { source, version, hashes })
}

#[cfg(test)]
mod tests {
    use super::*;

    const FILE: &str =
        "# A comment.\nprovider \"h.io/a/b\" {\n  version = \"1.2.3\"\n  hashes = [\n    \"h1:x\",\n  ]\n}\n";

    #[test]
    fn a_file_from_another_system_reads_the_same() {
        for text in [
            FILE.to_owned(),
            FILE.replace('\n', "\r\n"),
            format!("\u{feff}{FILE}"),
            FILE.trim_end().to_owned(),
        ] {
            let [locked] = &parse(&text).unwrap()[..] else { panic!("{text}") };
            assert_eq!(
                (&*locked.source, &*locked.version, &*locked.hashes[0]),
                ("h.io/a/b", "1.2.3", "h1:x")
            );
        }
    }

    #[test]
    fn a_damaged_entry_spoils_the_whole_file() {
        for (good, bad) in [("h.io/a/b", "../a/b"), ("1.2.3", "1/2"), ("version", "other"), ("]", "")] {
            assert!(parse(&FILE.replace(good, bad)).is_none(), "{bad}");
        }
    }
}
