//! Proves that no engine which a provisioner starts can inherit the variable that leads to the relay.
//!
//! tfbelay cannot know what a program will start in its turn. So it asks only which programs the provisioner
//! starts itself. Each must be looked up on the `PATH`, where a shim of `relay/nested.rs` removes the variable.

use super::{NoJournal, shell};
use crate::{
    engine::config::{Block, Config, literal_key},
    journal::relay::nested::REATTACH,
};
use hcl_edit::{expr::Expression, template::Element};
use std::collections::BTreeSet;

const SHELLS: [&str; 4] = ["/bin/sh", "/bin/bash", "/usr/bin/sh", "/usr/bin/bash"];
/// Names a file that bash runs before the command, and which may well set a `PATH`.
pub const BASH_ENV: &str = "BASH_ENV";

/// The names of the programs that need a shim.
pub fn programs(config: &Config, has_bash_env: bool) -> Result<BTreeSet<String>, NoJournal> {
    let mut programs = BTreeSet::new();
    for owner in config.modules.values().flat_map(|module| &module.blocks) {
        for provisioner in owner.blocks_of("provisioner") {
            let started = programs_of(provisioner, has_bash_env)
                .ok_or_else(|| NoJournal::NestedEngine(owner.name()))?;
            programs.extend(started);
        }
    }
    Ok(programs)
}

fn programs_of(provisioner: &Block, has_bash_env: bool) -> Option<BTreeSet<String>> {
    match provisioner.label(0) {
        "local-exec" => {}
        "file" | "remote-exec" => return Some(BTreeSet::new()),
        _ => return None,
    }
    if let Some(environment) = provisioner.attributes.get("environment") {
        let variables = environment.as_object()?;
        // The engine takes an empty value for none.
        if variables
            .iter()
            .any(|(name, value)| literal_key(name) == Some(REATTACH) && value.expr().as_str() == Some(""))
        {
            return Some(BTreeSet::new());
        }
        if variables
            .iter()
            .any(|(name, _)| literal_key(name).is_none_or(|name| name == "PATH" || name == BASH_ENV))
        {
            return None;
        }
    }
    let interpreter = match provisioner.attributes.get("interpreter") {
        Some(words) => words.as_array()?.iter().map(text).collect::<Option<Vec<_>>>()?,
        None => vec!["/bin/sh".to_owned(), "-c".to_owned()],
    };
    match interpreter.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        [name, ..] | ["/usr/bin/env", name, ..] if shell::is_plain_name(name) => {
            Some([name.to_owned()].into())
        }
        [path, ..] if has_bash_env && path.ends_with("/bash") => None,
        // A login shell sets a `PATH` of its own.
        [path, "-c" | "-ec" | "-ce"] if SHELLS.contains(&path) => {
            shell::programs_started_by(&text(provisioner.attributes.get("command")?)?)
        }
        _ => None,
    }
}

/// A string, with a mark in the place of each interpolation.
fn text(expression: &Expression) -> Option<String> {
    let elements: Vec<&Element> = match expression {
        Expression::StringTemplate(template) => template.iter().collect(),
        Expression::HeredocTemplate(heredoc) => heredoc.template.iter().collect(),
        other => return other.as_str().map(str::to_owned),
    };
    let mut text = String::new();
    for element in elements {
        match element {
            Element::Literal(literal) => text.push_str(literal),
            Element::Interpolation(_) => text.push(shell::UNKNOWN),
            Element::Directive(_) => return None,
        }
    }
    Some(text)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn found(settings: &str) -> Option<String> {
        found_with(settings, false)
    }

    fn found_with(settings: &str, has_bash_env: bool) -> Option<String> {
        let body = settings.parse().unwrap();
        let provisioner = Block::from_body("provisioner".into(), vec!["local-exec".into()], body);
        programs_of(&provisioner, has_bash_env).map(|names| Vec::from_iter(names).join(" "))
    }

    #[test]
    fn a_program_that_is_started_by_its_name_can_have_a_shim() {
        for (settings, programs) in [
            (r#"command = "sh ${path.module}/deploy.sh \"${var.name}\"""#, "sh"),
            ("command = <<-EOT\n  cd ${var.dir}\n  terraform init\n  make\nEOT\n", "make terraform"),
            ("command = var.script\ninterpreter = [\"python3\", \"-c\"]", "python3"),
            ("command = var.script\ninterpreter = [\"/usr/bin/env\", \"bash\", \"-c\"]", "bash"),
            (
                "command = \"make\"\ninterpreter = [\"/bin/bash\", \"-c\"]\nenvironment = { A = var.a }",
                "make",
            ),
            ("command = \"./deploy.sh\"\nenvironment = { TF_REATTACH_PROVIDERS = \"\" }", ""),
        ] {
            assert_eq!(found(settings).as_deref(), Some(programs), "{settings}");
        }
    }

    #[test]
    fn only_a_bash_that_is_started_by_its_path_reads_its_start_up_file_with_the_variable_set() {
        for (shell, programs) in [("/bin/bash", None), ("/bin/sh", Some("make")), ("bash", Some("bash"))] {
            let settings = format!("command = \"make\"\ninterpreter = [\"{shell}\", \"-c\"]");
            assert_eq!(found_with(&settings, true).as_deref(), programs, "{shell}");
        }
    }

    #[test]
    fn any_other_way_to_start_one_is_in_doubt() {
        for settings in [
            r#"command = "${path.module}/deploy.sh""#,
            r#"command = "cd x && ${var.engine} init""#,
            r#"command = "%{ if var.a }true%{ endif }""#,
            "command = var.script",
            r#"command = "export ${local.variables}; make""#,
            "command = \"make\"\nenvironment = { PATH = \"/opt\" }",
            "command = \"make\"\nenvironment = var.environment",
            "command = \"make\"\ninterpreter = [\"/bin/bash\", \"-lc\"]",
            "command = \"x.py\"\ninterpreter = [\"/usr/bin/python3\"]",
            "command = \"x.py\"\ninterpreter = [local.python]",
        ] {
            assert_eq!(found(settings), None, "{settings}");
        }
    }
}
