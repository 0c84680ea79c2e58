//! Checks the locked versions against every module's constraints.

use super::{NoJournal, constraints, lock_file::Locked};
use crate::engine::config::{Config, Module, literal_key};
use hcl_edit::expr::Expression;

/// What a module says about one of its local provider names.
#[derive(Default)]
struct Requirement<'a> {
    source: Option<&'a str>,
    constraints: Vec<&'a str>,
}

/// A provider that the lock file lacks does not go through the relay, so the engine checks that one itself.
pub fn check(config: &Config, locked: &[Locked]) -> Result<(), NoJournal> {
    for module in config.modules.values() {
        let configured = module.blocks_of("provider").map(|block| block.label(0));
        for name in entries(module).map(|(name, _)| name).chain(configured) {
            let requirement =
                requirement(module, name).ok_or_else(|| NoJournal::UnclearRequirement(name.to_owned()))?;
            for provider in
                locked.iter().filter(|provider| provider.may_be(requirement.source.unwrap_or(name)))
            {
                if !requirement.constraints.iter().all(|text| constraints::allows(text, &provider.version)) {
                    return Err(NoJournal::Version {
                        provider: provider.source.clone(),
                        version: provider.version.clone(),
                    });
                }
            }
        }
    }
    Ok(())
}

fn entries(module: &Module) -> impl Iterator<Item = (&str, &Expression)> {
    let blocks = module.blocks_of("terraform").flat_map(|settings| settings.blocks_of("required_providers"));
    blocks.flat_map(|block| &block.attributes).map(|(name, value)| (name.as_str(), value))
}

/// `None` if a source or a version is not a plain string.
fn requirement<'a>(module: &'a Module, name: &str) -> Option<Requirement<'a>> {
    let mut requirement = Requirement::default();
    for (_, entry) in entries(module).filter(|(other, _)| *other == name) {
        let Some(object) = entry.as_object() else {
            // Before Terraform 0.13, an entry was only a constraint.
            requirement.constraints.push(entry.as_str()?);
            continue;
        };
        for (key, value) in object.iter() {
            match literal_key(key)? {
                // The lock file spells other host names in another way.
                "source" => {
                    requirement.source = Some(value.expr().as_str().filter(|source| source.is_ascii())?)
                }
                "version" => requirement.constraints.push(value.expr().as_str()?),
                _ => {}
            }
        }
    }
    for block in module.blocks_of("provider").filter(|block| block.label(0) == name) {
        if let Some(version) = block.attributes.get("version") {
            requirement.constraints.push(version.as_str()?);
        }
    }
    Some(requirement)
}
