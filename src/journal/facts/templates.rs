//! Looks into the file of a `templatefile` call, whose result is sensitive if the template calls `sensitive`.

use super::references::Reference;
use crate::engine::config::load::ModuleDirectories;
use hcl_edit::{
    expr::{Expression, FuncCall},
    template::Element,
};
use std::{fs, path::PathBuf};

/// OpenTofu lets a template render another.
const FUNCTIONS: [&str; 3] = ["sensitive", "templatefile", "templatestring"];

/// False only if the template can be read, and names no function that could mark a value.
pub fn may_make_a_secret(call: &FuncCall, module: &str, directories: &ModuleDirectories) -> bool {
    let path = call.args.iter().next().and_then(|path| path_of(path, module, directories));
    // Reading a pipe would take its content from the engine.
    let text = path.filter(|path| path.is_file()).and_then(|path| fs::read_to_string(path).ok());
    text.is_none_or(|text| FUNCTIONS.iter().any(|name| text.contains(name)))
}

/// Understands `"FILE"`, `"${path.module}/FILE"` and `"${path.root}/FILE"`.
fn path_of(expression: &Expression, module: &str, directories: &ModuleDirectories) -> Option<PathBuf> {
    if let Some(path) = expression.as_str() {
        return Some(directories.get("")?.join(path));
    }
    let Expression::StringTemplate(template) = expression else { return None };
    let elements: Vec<&Element> = template.iter().collect();
    let [Element::Interpolation(start), Element::Literal(rest)] = elements[..] else { return None };
    let start = Reference::of(&start.expr)?;
    let key = match (start.name(0)?, start.name(1)?) {
        ("path", "module") => module,
        ("path", "root") => "",
        _ => return None,
    };
    Some(directories.get(key)?.join(rest.strip_prefix('/')?))
}
