//! Imports run one way: down the layers of `src/`, and in no circle among the files of a folder.

use proc_macro2::{Delimiter, TokenStream, TokenTree};
use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::Path,
};

/// A module may import only from later rows. Modules in one row do not import each other.
const LAYERS: &[&[&str]] = &[
    &["cli"],
    &["recover", "retry", "script"],
    &["run"],
    &["takeover"],
    &["repair"],
    &["journal", "lock", "store"],
    &["process"],
    &["report"],
    &["rundir"],
    &["engine"],
    &["ci", "sys"],
    &["exit"],
];

/// The names that lead from the crate's root to a module or an item.
type ItemPath = Vec<String>;

/// The paths that each module names, outside its unit tests.
struct Imports(BTreeMap<ItemPath, BTreeSet<ItemPath>>);

impl Imports {
    fn of_this_crate() -> Self {
        let mut imports = Self(BTreeMap::new());
        imports.read_folder(&Path::new(env!("CARGO_MANIFEST_DIR")).join("src"), &[]);
        assert!(imports.0.len() > 50, "the source was not found");
        imports
    }

    fn of(sources: &[(&str, &str)]) -> Self {
        let mut imports = Self(BTreeMap::new());
        for (module, source) in sources {
            imports.add(module.split("::").map(String::from).collect(), source);
        }
        imports
    }

    fn read_folder(&mut self, folder: &Path, module: &[String]) {
        for entry in fs::read_dir(folder).unwrap() {
            let path = entry.unwrap().path();
            let name = path.file_stem().unwrap().to_str().unwrap();
            let child = [module, &[name.to_owned()]].concat();
            if path.is_dir() {
                self.read_folder(&path, &child);
            } else if path.extension().is_some_and(|it| it == "rs")
                && !["lib", "main", "tests"].contains(&name)
            {
                let module = if name == "mod" { module.to_vec() } else { child };
                self.add(module, &fs::read_to_string(&path).unwrap());
            }
        }
    }

    fn add(&mut self, module: ItemPath, source: &str) {
        let mut paths = BTreeSet::new();
        find_paths(source.parse().unwrap(), &module, &mut paths);
        self.0.insert(module, paths);
    }

    /// Where a folder's `mod.rs` passes on an item of one of its files, this is the item's path in that file.
    fn follow_reexport(&self, path: &ItemPath) -> ItemPath {
        let module_length =
            (0..=path.len()).rfind(|length| self.0.contains_key(&path[..*length])).unwrap_or(0);
        let (module, rest) = path.split_at(module_length);
        let mut named_there = self.0.get(module).into_iter().flatten();
        let origin = named_there.find(|other| {
            other.starts_with(module)
                && other.len() > module.len() + 1
                && self.0.contains_key(&other[..=module.len()])
                && other.last() == rest.first()
        });
        origin.unwrap_or(path).clone()
    }

    fn against_the_layers(&self) -> BTreeSet<String> {
        let row = |name: &str| LAYERS.iter().position(|row| row.contains(&name));
        let mut faults = BTreeSet::new();
        for (module, paths) in &self.0 {
            let own_row = row(&module[0]).unwrap_or_else(|| panic!("{} is in no layer", module[0]));
            for path in paths.iter().filter(|path| !path.is_empty() && path[0] != module[0]) {
                if row(&path[0]).is_some_and(|other_row| other_row <= own_row) {
                    faults.insert(format!("{} imports {}", module.join("::"), path[0]));
                }
            }
        }
        faults
    }

    /// Circles among the files and folders of one folder. A folder's `mod.rs` and its files may use each other.
    fn circles(&self) -> BTreeSet<String> {
        let mut uses: BTreeMap<String, BTreeSet<String>> = BTreeMap::new();
        for (module, paths) in &self.0 {
            for path in paths.iter().map(|path| self.follow_reexport(path)) {
                let Some(fork) = module.iter().zip(&path).position(|(ours, theirs)| ours != theirs) else {
                    continue;
                };
                uses.entry(module[..=fork].join("::")).or_default().insert(path[..=fork].join("::"));
            }
        }
        let mut faults = BTreeSet::new();
        for (user, used) in &uses {
            for other in used.iter().filter(|other| leads_to(&uses, other, user)) {
                faults.insert(format!("{user} imports {other}"));
            }
        }
        faults
    }
}

fn leads_to(uses: &BTreeMap<String, BTreeSet<String>>, start: &str, goal: &str) -> bool {
    let (mut to_visit, mut visited) = (vec![start], BTreeSet::new());
    while let Some(name) = to_visit.pop() {
        if visited.insert(name) {
            to_visit.extend(uses.get(name).into_iter().flatten().map(String::as_str));
        }
    }
    visited.contains(goal)
}

/// Collects each `a::b::c` in the code. One that starts with neither `crate` nor `super` is taken to be
/// inside `module`: if it is really another crate's, it names no file here and does no harm.
fn find_paths(code: TokenStream, module: &[String], found: &mut BTreeSet<ItemPath>) {
    let tokens: Vec<TokenTree> = code.into_iter().collect();
    let mut rest = &tokens[..];
    while let Some(first) = rest.first() {
        rest = match rest {
            [hash, TokenTree::Group(attribute), item @ ..]
                if is_mark(hash, '#') && attribute.to_string().replace(' ', "") == "[cfg(test)]" =>
            {
                let end = item.iter().position(|token| is_mark(token, ';') || is_in_braces(token));
                &item[end.map_or(item.len(), |end| end + 1)..]
            }
            [TokenTree::Ident(word), TokenTree::Ident(name), TokenTree::Group(body), after @ ..]
                if word == "mod" =>
            {
                find_paths(body.stream(), &[module, &[name.to_string()]].concat(), found);
                after
            }
            [TokenTree::Ident(_), after @ ..] if after_colons(after).is_some() => {
                read_path(rest, module.to_vec(), found)
            }
            _ => {
                if let TokenTree::Group(group) = first {
                    find_paths(group.stream(), module, found);
                }
                &rest[1..]
            }
        };
    }
}

/// Reads one path, which may end in a list in braces, and returns the tokens after it.
fn read_path<'a>(
    tokens: &'a [TokenTree],
    mut path: ItemPath,
    found: &mut BTreeSet<ItemPath>,
) -> &'a [TokenTree] {
    match tokens {
        [TokenTree::Ident(name), after @ ..] => {
            match name.to_string().as_str() {
                "crate" => path.clear(),
                "super" => path.truncate(path.len().saturating_sub(1)),
                "self" => {}
                name => path.push(name.to_owned()),
            }
            if let Some(more) = after_colons(after) {
                return read_path(more, path, found);
            }
            found.insert(path);
            after
        }
        [TokenTree::Group(list), after @ ..] if list.delimiter() == Delimiter::Brace => {
            let list: Vec<TokenTree> = list.stream().into_iter().collect();
            for item in list.split(|token| is_mark(token, ',')).filter(|item| !item.is_empty()) {
                read_path(item, path.clone(), found);
            }
            after
        }
        _ => {
            found.insert(path);
            tokens
        }
    }
}

fn after_colons(tokens: &[TokenTree]) -> Option<&[TokenTree]> {
    match tokens {
        [first, second, after @ ..] if is_mark(first, ':') && is_mark(second, ':') => Some(after),
        _ => None,
    }
}

fn is_in_braces(token: &TokenTree) -> bool {
    matches!(token, TokenTree::Group(group) if group.delimiter() == Delimiter::Brace)
}

fn is_mark(token: &TokenTree, mark: char) -> bool {
    matches!(token, TokenTree::Punct(punct) if punct.as_char() == mark)
}

#[test]
fn imports_run_down_the_layers() {
    let faults = Imports::of_this_crate().against_the_layers();
    assert!(faults.is_empty(), "{faults:#?}");
}

#[test]
fn no_files_import_each_other_in_a_circle() {
    let faults = Imports::of_this_crate().circles();
    assert!(faults.is_empty(), "these are parts of circles: {faults:#?}");
}

#[test]
fn an_import_up_or_across_the_layers_is_found() {
    let imports = Imports::of(&[
        ("rundir::a", "use crate::{engine::state, report::{self, text}}; // crate::cli::main"),
        ("journal", "fn f() { crate::store::open() } #[cfg(test)] mod tests { use crate::cli; }"),
    ]);
    assert_eq!(
        Vec::from_iter(imports.against_the_layers()),
        ["journal imports store", "rundir::a imports report"]
    );
}

#[test]
fn a_circle_is_found_even_through_a_folder_or_a_reexport() {
    let imports = Imports::of(&[
        ("sys", "pub use a::Thing;"),
        ("sys::a", "use super::b::*;"),
        ("sys::b", ""),
        ("sys::b::inner", "use crate::sys::c;"),
        ("sys::c", "use super::Thing;"),
        ("sys::bystander", "use super::{a, c};"),
    ]);
    let circle = ["sys::a imports sys::b", "sys::b imports sys::c", "sys::c imports sys::a"];
    assert_eq!(Vec::from_iter(imports.circles()), circle);
}
