//! Finds each module's files, in the working directory or in the copy that a saved plan holds.

use super::{Block, Config, Error, Module, child_key, json};
use hcl_edit::{parser, structure::Body};
use serde::Deserialize;
use std::{
    collections::BTreeMap,
    fs::{self, File},
    io::{self, Read},
    path::{Path, PathBuf},
};
use zip::ZipArchive;

/// The content of a module's files, by name.
type Files = BTreeMap<String, Vec<u8>>;

/// Where each module is installed, by its key.
pub type ModuleDirectories = BTreeMap<String, PathBuf>;

const SUFFIXES: [&str; 4] = [".tf", ".tf.json", ".tofu", ".tofu.json"];

#[derive(Default, Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Manifest {
    modules: Vec<Installed>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Installed {
    key: String,
    dir: String,
}

impl Config {
    /// `directory` is the engine's, after `-chdir`. `data_directory` is `.terraform` or `TF_DATA_DIR`.
    pub fn from_directory(directory: &Path, data_directory: &Path, opentofu: bool) -> Result<Self, Error> {
        let directories = module_directories(directory, data_directory);
        Self::load(opentofu, |key| {
            let path = directories.get(key).ok_or_else(|| Error::NotInstalled(key.to_owned()))?.clone();
            files_in(&path).map_err(|source| Error::Unreadable { path, source })
        })
    }

    pub fn from_plan(plan: &Path, opentofu: bool) -> Result<Self, Error> {
        Self::load(opentofu, files_in_plan(plan)?)
    }

    /// Follows the calls from the root, since a manifest also lists modules that are no longer called.
    pub fn load(
        opentofu: bool,
        mut files_of: impl FnMut(&str) -> Result<Files, Error>,
    ) -> Result<Self, Error> {
        let mut config = Self { opentofu, ..Self::default() };
        let mut pending = vec![String::new()];
        while let Some(key) = pending.pop() {
            let module = module(&files_of(&key)?, opentofu)?;
            let names = module.blocks_of("module").map(|call| call.label(0));
            pending.extend(names.filter(|name| !name.is_empty()).map(|name| child_key(&key, name)));
            config.modules.insert(key, module);
        }
        Ok(config)
    }
}

/// The root module alone, which can be read before `init` has installed the others.
pub fn root_module(directory: &Path, opentofu: bool) -> Result<Module, Error> {
    let unreadable = |source| Error::Unreadable { path: directory.to_owned(), source };
    module(&files_in(directory).map_err(unreadable)?, opentofu)
}

pub fn root_module_of_plan(plan: &Path, opentofu: bool) -> Result<Module, Error> {
    module(&files_in_plan(plan)?("")?, opentofu)
}

/// Gives the files of a module by its key.
fn files_in_plan(plan: &Path) -> Result<impl FnMut(&str) -> Result<Files, Error>, Error> {
    let mut archive = open_plan(plan)?;
    let names: Vec<String> = (0..archive.len())
        .filter_map(|index| Some(archive.by_index_raw(index).ok()?.name().ok()?.to_string()))
        .collect();
    Ok(move |key: &str| {
        let prefix = format!("tfconfig/m-{key}/");
        let mut files = Files::new();
        for name in &names {
            if let Some(file) = name.strip_prefix(&prefix) {
                files.insert(file.to_owned(), plan_member(&mut archive, name)?);
            }
        }
        Ok(files)
    })
}

pub fn module_directories(directory: &Path, data_directory: &Path) -> ModuleDirectories {
    // A configuration that calls no module has no manifest.
    let manifest = fs::read(directory.join(data_directory).join("modules/modules.json")).unwrap_or_default();
    let manifest: Manifest = serde_json::from_slice(&manifest).unwrap_or_default();
    let installed = manifest.modules.into_iter().map(|module| (module.key, directory.join(module.dir)));
    installed.chain([(String::new(), directory.to_owned())]).collect()
}

pub fn open_plan(plan: &Path) -> Result<ZipArchive<File>, Error> {
    let file = File::open(plan).map_err(|source| Error::Unreadable { path: plan.to_owned(), source })?;
    ZipArchive::new(file).map_err(|_| Error::ClosedPlan)
}

pub fn plan_member(archive: &mut ZipArchive<File>, name: &str) -> Result<Vec<u8>, Error> {
    let mut bytes = Vec::new();
    let mut member = archive.by_name(name).map_err(|_| Error::ClosedPlan)?;
    member.read_to_end(&mut bytes).map_err(|_| Error::ClosedPlan)?;
    Ok(bytes)
}

fn files_in(directory: &Path) -> io::Result<Files> {
    let mut files = Files::new();
    for entry in fs::read_dir(directory)? {
        let path = entry?.path();
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        if !name.starts_with('.') && SUFFIXES.iter().any(|suffix| name.ends_with(suffix)) && path.is_file() {
            files.insert(name.into_owned(), fs::read(&path)?);
        }
    }
    Ok(files)
}

fn module(files: &Files, opentofu: bool) -> Result<Module, Error> {
    let (mut module, mut overrides) = (Module::default(), Vec::new());
    for (name, bytes) in files {
        let Some(suffix) = SUFFIXES.iter().find(|suffix| name.ends_with(**suffix)) else { continue };
        let stem = &name[..name.len() - suffix.len()];
        // Only OpenTofu reads `a.tofu`, and then it skips `a.tf`.
        let skipped = match suffix.strip_prefix(".tf") {
            Some(rest) => opentofu && files.contains_key(&format!("{stem}.tofu{rest}")),
            None => !opentofu,
        };
        if skipped {
            continue;
        }
        let blocks = parse(name, bytes)?.blocks;
        if stem == "override" || stem.ends_with("_override") {
            overrides.extend(blocks);
        } else {
            for block in blocks {
                module.add(block);
            }
        }
    }
    for block in overrides {
        module.add_override(block);
    }
    Ok(module)
}

/// One file, as a block of no kind.
pub fn parse(name: &str, bytes: &[u8]) -> Result<Block, Error> {
    let syntax = |line| Error::Syntax { file: name.to_owned(), line };
    let text = String::from_utf8_lossy(bytes);
    // The engine accepts a byte-order mark, and the parsers here do not.
    let text = text.trim_start_matches('\u{feff}');
    if name.ends_with(".json") {
        Ok(json::file(&serde_json::from_str(text).map_err(|error| syntax(error.line()))?))
    } else {
        let body = parse_body(text).map_err(|error| syntax(error.location().line()))?;
        Ok(Block::from_body(String::new(), Vec::new(), body))
    }
}

/// The engine lets an object have a key twice, and the parser does not. So each repeat becomes a key that needs
/// evaluating, `N == 0 ? "" : KEY`, which differs from every other.
fn parse_body(text: &str) -> Result<Body, parser::Error> {
    /// Each repeat takes another pass over the file. This keeps them all to a few seconds.
    const MOST_BYTES_PARSED: usize = 32 << 20;
    let (mut text, mut bytes_parsed) = (text.to_owned(), 0);
    loop {
        bytes_parsed += text.len();
        match parser::parse_body(&text) {
            Err(error)
                if error.message().contains("redefined object key") && bytes_parsed < MOST_BYTES_PARSED =>
            {
                let place = error.location().offset();
                text.insert_str(place, &format!("{} == 0 ? \"\" : ", text.len()));
            }
            outcome => return outcome,
        }
    }
}
