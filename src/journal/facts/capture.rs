//! Gathers the facts for the journal when a run starts. Recovery may run in a checkout of another commit.

use super::{
    Encryption, Facts, Import, Move, Origin, Repetition, Resource, built_in,
    dependencies::{Edges, Graph},
    is_meta_argument, providers,
    references::{self, Reference},
    saved_plan,
    sensitivity::Tracer,
    unknown,
};
use crate::{
    ci::process_env,
    engine::config::{Block, Config, Error, load::ModuleDirectories, module_prefix},
};
use std::{cell::LazyCell, collections::BTreeSet, path::Path};

/// `plan` is the saved plan that the run applies, if any, and then `config` is the copy in it.
pub fn capture(
    config: &Config,
    directories: &ModuleDirectories,
    plan: Option<&Path>,
) -> Result<Facts, Error> {
    let mut facts = Facts {
        encryption: encryption(config),
        not_understood: unknown::touched(config),
        ..Facts::default()
    };
    if let Some(plan) = plan {
        saved_plan::add_to(&mut facts, plan)?;
    }
    let (graph, mut tracer) = (Graph::of(config, Edges::All), Tracer::new(config, directories));
    let is_built_in = |address: &String| address.rsplit('.').nth(1) == Some("terraform_data");
    let values = LazyCell::new(|| Graph::of(config, Edges::Values));
    for (key, module) in &config.modules {
        let prefix = module_prefix(key);
        for block in module.blocks_of("resource") {
            let address = prefix.clone() + &block.name();
            let mut resource = Resource {
                provider: providers::find(config, key, block).and_then(|found| found.provider),
                dependencies: graph.dependencies(&address),
                create_before_destroy: lifecycle(block, "create_before_destroy") == Some(true),
                never_destroyed: lifecycle(block, "destroy") == Some(false),
                taints_unless_finished: block.blocks_of("provisioner").any(runs_after_create)
                    || has_tainting_action(block),
                has_actions: action_triggers(block).next().is_some(),
                ignores_changes: block
                    .blocks_of("lifecycle")
                    .any(|it| it.attributes.contains_key("ignore_changes")),
                ignored_arguments: ignored_arguments(block),
                repetition: repetition(block),
                sensitive: tracer.resource(key, block),
                arguments: block.names().filter(|name| !is_meta_argument(name)).map(str::to_owned).collect(),
                constants: built_in::constants(block),
                built_in_inputs: BTreeSet::new(),
            };
            if resource.dependencies.iter().any(is_built_in) {
                resource.built_in_inputs =
                    values.dependencies(&address).into_iter().filter(is_built_in).collect();
            }
            for mark in &resource.sensitive {
                if let Origin::Attribute { type_name, .. } = &mark.origin {
                    facts.traced_types.insert(type_name.clone());
                }
            }
            facts.resources.insert(address, resource);
        }
        facts
            .calls
            .extend(module.blocks_of("module").map(|call| (prefix.clone() + &call.name(), repetition(call))));
        let understood =
            |kind| module.blocks_of(kind).filter(|block| unknown::is_understood(config, key, block));
        facts.moves.extend(understood("moved").filter_map(|block| moved(&prefix, block)));
        facts.imports.extend(module.blocks_of("import").filter_map(|block| import(&prefix, block)));
        for block in understood("removed") {
            // Without the setting, Terraform destroys and OpenTofu forgets.
            if !lifecycle(block, "destroy").unwrap_or(!config.opentofu)
                && let Some(removed) = reference(block, "from").and_then(|from| from.block())
            {
                facts.forgotten.push(format!("{prefix}{removed}"));
            }
        }
    }
    inherit_create_before_destroy(&mut facts);
    Ok(facts)
}

/// All that a `create_before_destroy` resource depends on is replaced in that order too.
fn inherit_create_before_destroy(facts: &mut Facts) {
    let setters = facts.resources.values().filter(|resource| resource.create_before_destroy);
    let heirs: BTreeSet<String> = setters.flat_map(|resource| &resource.dependencies).cloned().collect();
    for (address, resource) in &mut facts.resources {
        resource.create_before_destroy |= heirs.contains(address);
    }
}

fn encryption(config: &Config) -> Encryption {
    let settings = config.find("", "terraform");
    if config.opentofu && process_env("TF_ENCRYPTION").is_some() {
        Encryption::Environment
    } else if settings.is_some_and(|settings| settings.names().any(|name| name == "encryption")) {
        Encryption::Configuration
    } else {
        Encryption::None
    }
}

fn lifecycle(block: &Block, setting: &str) -> Option<bool> {
    block.blocks_of("lifecycle").find_map(|lifecycle| lifecycle.flag(setting))
}

fn runs_after_create(provisioner: &Block) -> bool {
    !has_keyword(provisioner, "when", "destroy")
}

fn action_triggers(resource: &Block) -> impl Iterator<Item = &Block> {
    resource.blocks_of("lifecycle").flat_map(|lifecycle| lifecycle.blocks_of("action_trigger"))
}

/// Terraform prints `Creation complete` only after such an action has succeeded.
fn has_tainting_action(resource: &Block) -> bool {
    action_triggers(resource).any(|trigger| {
        let mut events = trigger.attributes.get("events").and_then(|it| it.as_array()).into_iter().flatten();
        has_keyword(trigger, "on_failure", "taint")
            && events.any(|event| references::keyword(event).as_deref() == Some("after_create"))
    })
}

fn has_keyword(block: &Block, attribute: &str, word: &str) -> bool {
    block.attributes.get(attribute).and_then(references::keyword).as_deref() == Some(word)
}

fn ignored_arguments(block: &Block) -> BTreeSet<String> {
    let lists = block.blocks_of("lifecycle").filter_map(|it| it.attributes.get("ignore_changes"));
    let lists: Vec<String> = lists.map(ToString::to_string).collect();
    let words: BTreeSet<&str> =
        lists.iter().flat_map(|list| list.split(|it: char| !it.is_alphanumeric() && it != '_')).collect();
    let is_ignored = |name: &&str| !is_meta_argument(name) && (words.contains("all") || words.contains(name));
    block.names().filter(is_ignored).map(str::to_owned).collect()
}

fn repetition(block: &Block) -> Repetition {
    if block.attributes.contains_key("count") {
        Repetition::Count
    } else if block.attributes.contains_key("for_each") {
        Repetition::ForEach
    } else {
        Repetition::Single
    }
}

fn reference(block: &Block, attribute: &str) -> Option<Reference> {
    Reference::of_maybe_quoted(block.attributes.get(attribute)?)
}

fn moved(prefix: &str, block: &Block) -> Option<Move> {
    let address = |attribute| Some(reference(block, attribute)?.address()?.to_string());
    Some(Move { module: prefix.to_owned(), from: address("from")?, to: address("to")? })
}

fn import(prefix: &str, block: &Block) -> Option<Import> {
    let to = reference(block, "to")?;
    Some(Import {
        type_name: to.block()?.type_name().to_owned(),
        // In a module, `to` is relative to each of its instances.
        to: if prefix.is_empty() { to.address().map(|address| address.to_string()) } else { None },
        id: block.text("id").map(str::to_owned),
    })
}
