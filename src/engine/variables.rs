//! The run's variables, as `-var` arguments for tfbelay's own calls of the engine. A backend's address, a module's
//! source or a state's key may need them, and those calls can read neither a saved plan nor a pipe.

use super::address::quote;
use hcl_edit::{expr::Expression, structure::Body};
use serde_json::Value;

/// The arguments reach the engine in one environment variable, of which Linux allows 128 KiB. The engine needs only
/// names, addresses and passphrases before it plans, so the longest values are left out.
const SIZE_LIMIT: usize = 24 << 10;

pub fn from_json(values: impl IntoIterator<Item = (String, Value)>) -> Vec<String> {
    let text = |value: Value| match value {
        Value::String(text) => text,
        other => as_hcl(&other),
    };
    arguments(
        values.into_iter().filter(|(_, value)| !value.is_null()).map(|(name, value)| (name, text(value))),
    )
}

/// Gives none for a file that cannot be parsed: the engine will say what is wrong with it.
pub fn from_file(name: &str, content: &[u8]) -> Vec<String> {
    if name.ends_with(".json") {
        return from_json(serde_json::from_slice::<serde_json::Map<_, _>>(content).unwrap_or_default());
    }
    let body: Body = String::from_utf8_lossy(content).parse().unwrap_or_default();
    arguments(body.attributes().filter_map(|attribute| {
        let text = match &attribute.value {
            Expression::Null(_) => return None,
            Expression::String(text) => text.value().clone(),
            Expression::HeredocTemplate(heredoc) => heredoc.template.to_string(),
            other => other.to_string().trim().to_owned(),
        };
        Some((attribute.key.as_str().to_owned(), text))
    }))
}

fn arguments(values: impl Iterator<Item = (String, String)>) -> Vec<String> {
    let mut words: Vec<String> = values.map(|(name, value)| format!("-var={name}={value}")).collect();
    words.sort_by_key(String::len);
    let mut size = 0;
    words.retain(|word| {
        size += word.len();
        size <= SIZE_LIMIT && !word.contains('\0')
    });
    words
}

/// JSON is HCL too, except that HCL would interpolate its strings.
fn as_hcl(value: &Value) -> String {
    match value {
        Value::String(text) => quote(text),
        Value::Array(items) => format!("[{}]", items.iter().map(as_hcl).collect::<Vec<_>>().join(",")),
        Value::Object(fields) => {
            let fields: Vec<_> =
                fields.iter().map(|(key, value)| format!("{}={}", quote(key), as_hcl(value))).collect();
            format!("{{{}}}", fields.join(","))
        }
        other => other.to_string(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_string_is_given_as_it_is_and_any_other_value_as_hcl() {
        let hcl = "a = \"x\\\"y\" # note\nnone = null\nlist = [1, 2]\ntext = <<E\nline\nE\n";
        assert_eq!(from_file("63", hcl.as_bytes()), ["-var=a=x\"y", "-var=text=line\n", "-var=list=[1, 2]"]);
        let json = br#"{"a": "${b}", "map": {"k": ["${b}", true]}}"#;
        assert_eq!(from_file("v.json", json), ["-var=a=${b}", r#"-var=map={"k"=["$${b}",true]}"#]);
        assert!(from_file("v", b"not = = hcl").is_empty());
    }

    #[test]
    fn a_huge_value_does_not_crowd_the_others_out() {
        let values = [("huge".to_owned(), "x".repeat(1 << 20).into()), ("stage".to_owned(), "live".into())];
        assert_eq!(from_json(values), ["-var=stage=live"]);
    }
}
