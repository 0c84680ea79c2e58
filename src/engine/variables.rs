//! The run's variables, as `-var` arguments for tfbelay's own calls of the engine. A backend's address, a module's
//! source or a state's key may need them, and those calls can read neither a saved plan nor a pipe.

use super::{
    address::quote,
    config::{Module, syntax::literal_key},
};
use crate::{ci::Env, sys::files};
use hcl_edit::{expr::Expression, structure::Body};
use serde_json::Value;
use std::{
    fs,
    path::{Path, PathBuf},
};

/// The arguments reach the engine in one environment variable, of which Linux allows 128 KiB. The engine needs only
/// names, addresses and passphrases before it plans, so the longest values are left out.
const SIZE_LIMIT: usize = 24 << 10;

enum Given {
    Text(String),
    Hcl(String),
}

/// `root` declares the variables. Without it, each is taken to be declared, and each string to have that type.
pub fn from_json(values: impl IntoIterator<Item = (String, Value)>, root: Option<&Module>) -> Vec<String> {
    let given = |(name, value)| match value {
        Value::Null => None,
        Value::String(text) => Some((name, Given::Text(text))),
        other => Some((name, Given::Hcl(as_hcl(&other)))),
    };
    arguments(values.into_iter().filter_map(given), root)
}

/// Gives none for a file that cannot be parsed: the engine will say what is wrong with it.
pub fn from_file(name: &str, content: &[u8], root: Option<&Module>) -> Vec<String> {
    if name.ends_with(".json") {
        return from_json(serde_json::from_slice::<serde_json::Map<_, _>>(content).unwrap_or_default(), root);
    }
    let body: Body = String::from_utf8_lossy(content).parse().unwrap_or_default();
    let values = body.attributes().filter_map(|attribute| {
        let given = match &attribute.value {
            Expression::Null(_) => return None,
            Expression::String(text) => Given::Text(text.value().clone()),
            Expression::HeredocTemplate(heredoc) => Given::Text(heredoc.template.to_string()),
            other => Given::Hcl(other.to_string().trim().to_owned()),
        };
        Some((attribute.key.as_str().to_owned(), given))
    });
    arguments(values, root)
}

/// A variable file that is a pipe can be read only once, and that is for the run's engine.
pub fn without_pipes(words: &[String], work_dir: &Path) -> Vec<String> {
    let is_rereadable = |word: &&String| {
        word.strip_prefix("-var-file=").is_none_or(|file| files::is_rereadable(&work_dir.join(file)))
    };
    words.iter().filter(is_rereadable).cloned().collect()
}

/// A file of variables that the engine reads by itself, if one is a pipe.
pub fn automatic_pipe(work_dir: &Path) -> Option<PathBuf> {
    automatic_files(work_dir).into_iter().find(|path| files::is_pipe(path))
}

/// Whether the engine finds each of these values here with no flag: in the environment, or in a file of its own.
pub fn are_automatic(values: &[(String, Value)], work_dir: &Path, env: Env) -> bool {
    let mut in_files = serde_json::Map::new();
    for path in automatic_files(work_dir).into_iter().filter(|path| files::is_rereadable(path)) {
        let text = fs::read_to_string(&path).unwrap_or_default();
        if path.extension().is_some_and(|extension| extension == "json") {
            in_files.extend(serde_json::from_str::<serde_json::Map<_, _>>(&text).unwrap_or_default());
        } else {
            let body: Body = text.parse().unwrap_or_default();
            in_files.extend(body.attributes().map(|it| (it.key.as_str().to_owned(), as_json(&it.value))));
        }
    }
    values.iter().all(|(name, value)| match (in_files.get(name), env(&format!("TF_VAR_{name}"))) {
        (Some(in_file), _) => is_planned_as(in_file, value),
        (None, Some(text)) => {
            value.as_str() == Some(&text)
                || text.parse().is_ok_and(|parsed| is_planned_as(&as_json(&parsed), value))
        }
        (None, None) => false,
    })
}

/// A plan has a number such as 0.1, which no float holds exactly, as text.
fn is_planned_as(given: &Value, planned: &Value) -> bool {
    match (given, planned) {
        (Value::Number(number), Value::String(text)) => text.parse().ok() == number.as_f64(),
        (Value::Array(given), Value::Array(planned)) => {
            given.len() == planned.len() && given.iter().zip(planned).all(|(a, b)| is_planned_as(a, b))
        }
        (Value::Object(given), Value::Object(planned)) => {
            given.len() == planned.len()
                && given.iter().all(|(key, a)| planned.get(key).is_some_and(|b| is_planned_as(a, b)))
        }
        _ => given == planned,
    }
}

/// The files of variables that the engine reads by itself. A later one overrides an earlier one.
fn automatic_files(work_dir: &Path) -> Vec<PathBuf> {
    let is_automatic = |name: &String| {
        let name = name.strip_suffix(".json").unwrap_or(name);
        name == "terraform.tfvars" || name.ends_with(".auto.tfvars")
    };
    let mut names: Vec<String> = files::names_in(work_dir).into_iter().filter(is_automatic).collect();
    names.sort_by_key(|name| (name.contains(".auto."), name.clone()));
    names.into_iter().map(|name| work_dir.join(name)).collect()
}

fn arguments(values: impl Iterator<Item = (String, Given)>, root: Option<&Module>) -> Vec<String> {
    let mut words: Vec<String> = values.filter_map(|(name, given)| argument(&name, given, root)).collect();
    words.sort_by_key(String::len);
    let mut size = 0;
    words.retain(|word| {
        size += word.len();
        size <= SIZE_LIMIT && !word.contains('\0')
    });
    words
}

/// The engine is stricter with a `-var` than with a file. It refuses one that is not declared, and reads the value as
/// HCL if the variable has a type that is not a primitive one.
fn argument(name: &str, given: Given, root: Option<&Module>) -> Option<String> {
    let kind = match root {
        Some(root) => root.find(&format!("variable.{name}"))?.attributes.get("type"),
        None => None,
    };
    let is_read_as_text = kind.is_none_or(|kind| {
        let word = kind.as_variable().map(|word| word.as_str()).or(kind.as_str());
        matches!(word, Some("string" | "number" | "bool"))
    });
    let value = match given {
        Given::Text(text) if !is_read_as_text => quote(&text),
        Given::Text(text) | Given::Hcl(text) => text,
    };
    Some(format!("-var={name}={value}"))
}

/// A file of variables holds only literal values.
fn as_json(value: &Expression) -> Value {
    match value {
        Expression::Bool(is_on) => (*is_on.value()).into(),
        Expression::String(text) => text.value().clone().into(),
        Expression::HeredocTemplate(heredoc) => heredoc.template.to_string().into(),
        Expression::Array(items) => items.iter().map(as_json).collect(),
        Expression::Object(fields) => fields
            .iter()
            .filter_map(|(key, field)| Some((literal_key(key)?, as_json(field.expr()))))
            .collect(),
        Expression::Number(number) => number.as_i64().map_or(number.as_f64().into(), Value::from),
        _ => Value::Null,
    }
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
        assert_eq!(
            from_file("63", hcl.as_bytes(), None),
            ["-var=a=x\"y", "-var=text=line\n", "-var=list=[1, 2]"]
        );
        let json = br#"{"a": "${b}", "map": {"k": ["${b}", true]}}"#;
        assert_eq!(from_file("v.json", json, None), ["-var=a=${b}", r#"-var=map={"k"=["$${b}",true]}"#]);
        assert!(from_file("v", b"not = = hcl", None).is_empty());
    }

    #[test]
    fn a_value_is_given_as_its_declaration_needs_it() {
        let files = [
            (
                "a.tf",
                "variable \"a\" {}\nvariable \"bb\" { type = string }\nvariable \"cc\" { type = any }\n",
            ),
            ("b.tf.json", r#"{"variable": {"dddd": {"type": "string"}, "eeee": {"type": "any"}}}"#),
        ];
        let files = |_: &str| Ok(files.map(|(name, text)| (name.to_owned(), text.into())).into());
        let config = crate::engine::config::Config::load(false, files).unwrap();
        let values =
            ["a", "bb", "cc", "dddd", "eeee", "undeclared"].map(|name| (name.to_owned(), "x".into()));
        let expected = ["-var=a=x", "-var=bb=x", r#"-var=cc="x""#, "-var=dddd=x", r#"-var=eeee="x""#];
        assert_eq!(from_json(values, config.modules.get("")), expected);
    }

    #[test]
    fn a_value_is_automatic_only_if_the_source_that_wins_has_that_very_value() {
        let directory = tempfile::tempdir().unwrap();
        let hcl = "stage = \"test\"\nmap = { b = [1, -2, 0.5], \"a\" = true } # note\nlate = 1\n";
        fs::write(directory.path().join("terraform.tfvars"), hcl).unwrap();
        fs::write(directory.path().join("a.auto.tfvars.json"), r#"{"late": 2}"#).unwrap();
        let env = |name: &str| matches!(name, "TF_VAR_stage" | "TF_VAR_list").then(|| "[1]".to_owned());
        let is_automatic = |name: &str, json: &str| {
            are_automatic(&[(name.into(), json.parse().unwrap())], directory.path(), &env)
        };
        for (name, json) in
            [("stage", r#""test""#), ("map", r#"{"a":true,"b":[1,-2,0.5]}"#), ("late", "2"), ("list", "[1]")]
        {
            assert!(is_automatic(name, json), "{name}");
        }
        for (name, json) in
            [("stage", r#""[1]""#), ("map", "{}"), ("late", "1"), ("list", "[]"), ("other", "1")]
        {
            assert!(!is_automatic(name, json), "{name}");
        }
    }

    #[test]
    fn a_huge_value_does_not_crowd_the_others_out() {
        let values = [("huge".to_owned(), "x".repeat(1 << 20).into()), ("stage".to_owned(), "live".into())];
        assert_eq!(from_json(values, None), ["-var=stage=live"]);
    }
}
