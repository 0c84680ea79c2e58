//! Which `provider` block does a resource use? The answer follows `providers` maps up through the modules.

use super::{
    Provider, ProviderKey,
    references::{Reference, Step},
};
use crate::engine::{
    address::Key,
    config::{Block, Config, module_prefix, syntax::literal_key},
};
use hcl_edit::expr::{Expression, ObjectKey};

/// The block that a resource uses.
pub struct Found<'a> {
    /// `None` if the block's instance cannot be told without evaluating the configuration.
    pub provider: Option<Provider>,
    pub module: &'a str,
    /// `None` for a default provider that has no block.
    pub block: Option<&'a Block>,
}

/// A provider as one module names it.
#[derive(PartialEq)]
struct Wanted {
    source: String,
    alias: Option<String>,
}

pub fn find<'a>(config: &'a Config, mut module: &'a str, resource: &Block) -> Option<Found<'a>> {
    let reference = match resource.attributes.get("provider") {
        Some(expression) => Reference::of_maybe_quoted(expression)?,
        None => Reference(vec![Step::Name(resource.label(0).split('_').next()?.to_owned())]),
    };
    let mut wanted = Wanted::of(config, module, &reference)?;
    let mut key = instance_key(&reference, module, resource);
    loop {
        let call = config.call_of(module);
        if let Some((parent, call)) = call
            && let Some(passed) = passed_as(config, module, call, &wanted)
        {
            (module, wanted) = (parent, Wanted::of(config, parent, &passed)?);
            if key == Ok(None) {
                key = instance_key(&passed, parent, call);
            }
            continue;
        }
        let block = config.modules[module].blocks_of("provider").find(|block| {
            source(config, module, block.label(0)) == wanted.source
                && block.text("alias") == wanted.alias.as_deref()
        });
        match (block, call) {
            // Only a provider without an alias is inherited, or can do without a block.
            (None, _) if wanted.alias.is_some() => return None,
            (None, Some((parent, _))) => module = parent,
            _ => {
                let Wanted { source, alias } = wanted;
                let provider =
                    key.ok().map(|key| Provider { source, module: module_prefix(module), alias, key });
                return Some(Found { provider, module, block });
            }
        }
    }
}

impl Wanted {
    fn of(config: &Config, module: &str, reference: &Reference) -> Option<Self> {
        Some(Self {
            source: source(config, module, reference.name(0)?),
            alias: reference.name(1).map(str::to_owned),
        })
    }
}

/// The parent's provider that a call's `providers` map passes as `wanted`.
fn passed_as(config: &Config, child: &str, call: &Block, wanted: &Wanted) -> Option<Reference> {
    for (name, value) in call.attributes.get("providers")?.as_object()?.iter() {
        let name = match name {
            ObjectKey::Ident(name) => Reference(vec![Step::Name(name.as_str().to_owned())]),
            ObjectKey::Expression(expression) => Reference::of_maybe_quoted(expression)?,
        };
        if Wanted::of(config, child, &name).as_ref() == Some(wanted) {
            return Reference::of_maybe_quoted(value.expr());
        }
    }
    None
}

/// `NAMESPACE/TYPE` of the provider that `module` calls `name`.
fn source(config: &Config, module: &str, name: &str) -> String {
    let declared = || {
        let mut requirements = config.find(module, "terraform")?.blocks_of("required_providers");
        let entry = requirements.find_map(|block| block.attributes.get(name))?.as_object()?;
        entry.iter().find(|(key, _)| literal_key(key) == Some("source"))?.1.expr().as_str()
    };
    let mut segments = declared().unwrap_or(name).rsplit('/');
    let (kind, namespace) = (segments.next().unwrap_or(name), segments.next().unwrap_or("hashicorp"));
    format!("{namespace}/{kind}").to_lowercase()
}

#[derive(PartialEq)]
struct NeedsEvaluating;

/// The key in OpenTofu's `aws.by_region[KEY]`. `user` is the resource or module call that says so.
fn instance_key(
    reference: &Reference,
    module: &str,
    user: &Block,
) -> Result<Option<ProviderKey>, NeedsEvaluating> {
    let index = match reference.0.get(2) {
        None => return Ok(None),
        Some(Step::Key(Key::Name(key))) => return Ok(Some(ProviderKey::Literal(key.clone()))),
        Some(Step::Computed(index)) => Reference::of(index).ok_or(NeedsEvaluating)?,
        Some(_) => return Err(NeedsEvaluating),
    };
    // In a set, each value is its own key.
    let over_set = matches!(
        user.attributes.get("for_each"),
        Some(Expression::FuncCall(call)) if call.name.name.as_str() == "toset"
    );
    let is_key = index.name(1) == Some("key") || (index.name(1) == Some("value") && over_set);
    if index.0.len() == 2 && index.name(0) == Some("each") && is_key {
        let depth = module.split('.').filter(|name| !name.is_empty()).count();
        Ok(Some(ProviderKey::OfPart(depth)))
    } else {
        Err(NeedsEvaluating)
    }
}
