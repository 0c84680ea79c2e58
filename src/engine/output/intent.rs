//! The lines in which the engine says what it is going to do to an object.
//!
//! Each line is read by itself, whatever came before it. So text that a user controls can add a false intent,
//! but can never hide a true one.

use super::json;
use crate::engine::address;

#[derive(Clone, Debug, PartialEq)]
pub enum Intent {
    Create,
    Update,
    Replace,
    /// The object is to be destroyed, or forgotten.
    Remove,
    Import {
        id: String,
    },
}

/// What a line of a plan says, and about which address. One line of `-json` can give an import and a change.
pub fn in_plan(line: &str) -> Vec<(String, Intent)> {
    if line.starts_with("{\"@level\"") {
        in_json(line).unwrap_or_default()
    } else {
        Vec::from_iter(heading(line).or_else(|| import(line)))
    }
}

/// The address in `ADDRESS: Creating...`.
pub fn started_create(line: &str) -> Option<String> {
    let parsed = address::parse(line.strip_suffix(": Creating...")?)?;
    (parsed.managed && parsed.rest.is_empty()).then_some(parsed.address)
}

/// Such as `# x.y will be created`. The heading of a deposed object matches none of these.
fn heading(line: &str) -> Option<(String, Intent)> {
    const HEADINGS: [(&str, Intent); 8] = [
        (" will be created", Intent::Create),
        (" will be updated", Intent::Update),
        (" must be replaced", Intent::Replace),
        (" will be replaced", Intent::Replace),
        (" is tainted, so ", Intent::Replace),
        (" will be destroyed", Intent::Remove),
        (" will be removed from ", Intent::Remove),
        (" will no longer be managed", Intent::Remove),
    ];
    // Terraform indents the heading of an object that it forgets by one space.
    let parsed = address::parse(line.strip_prefix("  # ").or_else(|| line.strip_prefix(" # "))?)?;
    let (_, intent) = HEADINGS.into_iter().find(|(words, _)| parsed.rest.starts_with(words))?;
    parsed.managed.then_some((parsed.address, intent))
}

fn import(line: &str) -> Option<(String, Intent)> {
    let parsed = address::parse(line)?;
    let id = parsed.rest.strip_prefix(": Preparing import... [id=")?.strip_suffix(']')?;
    Some((parsed.address, Intent::Import { id: id.to_owned() }))
}

fn in_json(line: &str) -> Option<Vec<(String, Intent)>> {
    let change = json::planned_change(line)?;
    let import = change.importing.and_then(|importing| importing.id).map(|id| Intent::Import { id });
    let intent = match change.action?.as_str()? {
        "create" => Some(Intent::Create),
        "update" => Some(Intent::Update),
        "delete" | "remove" => Some(Intent::Remove),
        "noop" | "move" | "import" | "read" | "open" => None,
        // The engines have several names for the replacement that forgets the old object.
        _ => Some(Intent::Replace),
    };
    let address = address::canonical(&change.resource?.addr);
    Some(import.into_iter().chain(intent).map(|intent| (address.clone(), intent)).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_plan_gives_the_same_intents_in_words_and_in_json() {
        let expected =
            [("x.y[0]".to_owned(), Intent::Import { id: "a]b".into() }), ("x.y[0]".into(), Intent::Replace)];
        let words = ["x.y[0]: Preparing import... [id=a]b]", "  # x.y[0] must be replaced"];
        assert_eq!(Vec::from_iter(words.into_iter().flat_map(in_plan)), expected);
        let change = r#"{"resource":{"addr":"x.y[0]"},"action":"replace","importing":{"id":"a]b"}}"#;
        assert_eq!(
            in_plan(&format!(r#"{{"@level":"info","type":"planned_change","change":{change}}}"#)),
            expected
        );
        let drift = format!(r#"{{"@level":"info","type":"resource_drift","change":{change}}}"#);
        for other in ["  # x.y has changed", "  # x.y (deposed object 1a2b3c4d) will be destroyed", &drift] {
            assert_eq!(in_plan(other), [], "{other}");
        }
    }
}
