//! The arguments of a `terraform_data`, where they are constants. That type makes no provider call, so nothing
//! else tells the replay its values.

use super::{Constants, is_meta_argument};
use crate::engine::config::{Block, literal_key};
use hcl_edit::expr::Expression;
use serde_json::{Map, Value, json};

/// `None` for another type, and if an argument needs evaluating.
pub fn constants(resource: &Block) -> Option<Constants> {
    let is_known = |name| {
        matches!(name, "input" | "triggers_replace")
            || (is_meta_argument(name) && !matches!(name, "provider" | "_"))
    };
    if resource.label(0) != "terraform_data" || !resource.names().all(is_known) {
        return None;
    }
    let argument = |name| match resource.attributes.get(name) {
        None | Some(Expression::Null(_)) => Some(Value::Null),
        Some(expression) => {
            value_and_type(expression).map(|(value, kind)| json!({"value": value, "type": kind}))
        }
    };
    Some(Constants { input: argument("input")?, triggers_replace: argument("triggers_replace")? })
}

/// Both in the JSON of a state.
fn value_and_type(expression: &Expression) -> Option<(Value, Value)> {
    match expression {
        Expression::Bool(flag) => Some((json!(*flag.value()), json!("bool"))),
        Expression::Number(_) => Some((json!(expression.as_number()?.as_i64()?), json!("number"))),
        Expression::String(text) => is_plain(text).then(|| (json!(text.as_str()), json!("string"))),
        Expression::Array(items) => {
            let (values, kinds): (Vec<Value>, Vec<Value>) =
                items.iter().map(value_and_type).collect::<Option<_>>()?;
            Some((values.into(), json!(["tuple", kinds])))
        }
        Expression::Object(entries) => {
            let (mut values, mut kinds) = (Map::new(), Map::new());
            for (key, item) in entries.iter() {
                let name = literal_key(key).filter(|name| is_plain(name))?;
                let (value, kind) = value_and_type(item.expr())?;
                values.insert(name.to_owned(), value);
                kinds.insert(name.to_owned(), kind);
            }
            Some((values.into(), json!(["object", kinds])))
        }
        _ => None,
    }
}

/// Whether the engine takes this text as it stands: it has no escaped template, and no Unicode to normalise.
fn is_plain(text: &str) -> bool {
    text.is_ascii() && !text.contains("${") && !text.contains("%{")
}
