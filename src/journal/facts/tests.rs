//! From the text of a configuration to its facts. `tests/e2e/journal` compares the result with the engines'.

use super::*;
use crate::engine::config::Config;

/// Each file as `MODULE/NAME` and its content. The root module's key is empty.
fn facts_of_files(files: &[(&str, &str)]) -> Facts {
    let files_of = |key: &str| {
        let in_module = |(path, text): &(&str, &str)| {
            Some((path.strip_prefix(&format!("{key}/"))?.to_owned(), format!("{text}\n").into_bytes()))
        };
        Ok(files.iter().filter_map(in_module).collect())
    };
    capture(&Config::load(false, files_of).unwrap(), &Default::default(), None).unwrap()
}

fn facts_of(text: &str) -> Facts {
    facts_of_files(&[("/main.tf", text)])
}

/// Each mark of `t.it` as `PATH <- ORIGIN`.
fn marks_in(facts: &Facts) -> Vec<String> {
    let describe = |mark: &Mark| {
        let step = |step: &PathStep| match step {
            PathStep::Name(name) => name.clone(),
            PathStep::Index(index) => index.to_string(),
            PathStep::Any | PathStep::Block(_) => "*".to_owned(),
        };
        let origin = match &mark.origin {
            Origin::Attribute { type_name, name } => format!("{type_name}.{name}"),
            other => format!("{other:?}"),
        };
        format!("{} <- {origin}", Vec::from_iter(mark.path.iter().map(step)).join("."))
    };
    facts.resources["t.it"].sensitive.iter().map(describe).collect()
}

#[test]
fn a_secret_is_traced_through_each_kind_of_expression() {
    let declarations = r#"
        variable "s" { sensitive = true }
        data "vault" "one" {}
        resource "db" "many" { count = 2 }
        resource "db" "one" {
          login { password = var.s }
        }
        locals { mixed = { open = 1, secret = var.s } }"#;
    let cases: &[(&str, &[&str])] = &[
        ("data.vault.one.text", &["a <- data.vault.text"]),
        (r#"data.vault.one["text"]"#, &["a <- data.vault.text"]),
        (r#"lookup(data.vault.one, "text", "")"#, &["a <- data.vault.text"]),
        (r#"jsondecode(data.vault.one.text)["key"]"#, &["a <- data.vault.text"]),
        ("jsonencode(data.vault.one)", &["a <- data.vault.*"]),
        ("{ whole = data.vault.one }", &["a.whole <- data.vault.*"]),
        ("[for value in data.vault.one : value]", &["a.* <- data.vault.*"]),
        ("element(db.many, 0).id", &["a <- db.id"]),
        ("values(db.many)[*].id", &["a.* <- db.id"]),
        ("length(db.many)", &[]),
        ("db.one.login.password", &["a <- Sensitive", "a <- db.login"]),
        ("db.one.login[0].user", &["a <- db.login"]),
        (r#""x${sensitive("y")}""#, &["a <- Sensitive"]),
        ("templatefile(local.mixed.open, {})", &["a <- Sensitive"]),
        (r#"templatefile("missing", {})"#, &["a <- Sensitive"]),
        ("templatestring(local.mixed.open, {})", &["a <- Sensitive"]),
        ("local.mixed.open", &[]),
        ("local.mixed[*].secret", &["a.* <- Sensitive"]),
        ("merge([local.mixed]...)", &["a.secret <- Sensitive"]),
        (r#"{ "1" = local.mixed }[1].secret"#, &["a <- Sensitive"]),
        (r#"[local.mixed]["0"].secret"#, &["a <- Sensitive"]),
        ("{ one = 1 }[var.s]", &["a <- Sensitive"]),
        ("{ (var.s) = 1 }", &["a <- Sensitive"]),
        ("[for n in [1] : n if n == var.s]", &["a <- Sensitive"]),
        ("nonsensitive(var.s)", &[]),
        ("nonsensitive(upper(local.mixed.secret))", &[]),
        ("nonsensitive(sha256(jsonencode(local.mixed)))", &[]),
        ("nonsensitive(sensitive(local.mixed))", &["a.secret <- Sensitive"]),
        ("nonsensitive(flatten([local.mixed]))", &["a <- Sensitive"]),
        ("provider::p::nonsensitive(var.s)", &["a <- Sensitive"]),
        ("{ k = 1, k = var.s }", &["a.* <- Sensitive"]),
    ];
    for (expression, expected) in cases {
        let facts = facts_of(&format!("{declarations}\nresource \"t\" \"it\" {{ a = {expression} }}"));
        assert_eq!(marks_in(&facts), *expected, "{expression}");
    }
}

#[test]
fn a_secret_is_traced_out_of_a_module_by_either_kind_of_step() {
    let root = "module \"m\" { source = \"./m\" }\nresource \"t\" \"it\" { a = module.m[\"out\"].key }";
    let facts = facts_of_files(&[
        ("/main.tf", root),
        ("m/main.tf", "output \"out\" { value = { key = sensitive(1) } }"),
    ]);
    assert_eq!(marks_in(&facts), ["a <- Sensitive"]);
}

#[test]
fn a_secret_keeps_its_own_mark_inside_a_sensitive_variable_or_output_and_in_a_set() {
    let root = r#"
        module "m" {
          source = "./m"
          login  = { user = "me", password = sensitive("x") }
          items  = [sensitive("z"), "a"]
        }
        resource "t" "it" {
          a = nonsensitive(module.m.hidden)
          b = module.m.opened
          c = module.m.items
        }"#;
    let module = r#"
        variable "login" { sensitive = true }
        variable "items" { type = set(string) }
        output "opened" { value = nonsensitive(var.login) }
        output "items" { value = var.items }
        output "hidden" {
          value     = { user = "me", key = sensitive("y") }
          sensitive = true
        }"#;
    let facts = facts_of_files(&[("/main.tf", root), ("m/main.tf", module)]);
    assert_eq!(marks_in(&facts), ["a.key <- Sensitive", "b.password <- Sensitive", "c.* <- Sensitive"]);
}

/// Without limits, the first would have 2^60 marks and the second would overflow the stack.
#[test]
fn a_chain_of_locals_keeps_its_secret_however_it_grows() {
    for (length, step) in
        [(60, "try({ x = LAST }, { y = LAST })"), (3000, r#"true ? upper("a${f([LAST])}") : null"#)]
    {
        let local = |number: usize| {
            format!("l{} = {}\n", number + 1, step.replace("LAST", &format!("local.l{number}")))
        };
        let locals: String = (0..length).map(local).collect();
        let text = format!(
            "locals {{\nl0 = sensitive(1)\n{locals}}}\nresource \"t\" \"it\" {{ a = local.l{length} }}"
        );
        let count = facts_of(&text).resources["t.it"].sensitive.len();
        assert!((1..=512).contains(&count), "{count}");
    }
}

#[test]
fn a_key_may_come_twice_in_a_json_file() {
    let facts = facts_of_files(&[(
        "/main.tf.json",
        r#"{"resource": {"t": {"a": {}}}, "resource": {"t": {"b": {}}}}"#,
    )]);
    assert_eq!(Vec::from_iter(facts.resources.keys()), ["t.a", "t.b"]);
}

#[test]
fn a_setting_that_is_not_known_touches_only_the_objects_that_it_is_about() {
    let cases = [
        ("resource \"t\" \"a\" {\n lifecycle { later = true }\n}", &["t.a"][..]),
        ("resource \"t\" \"a\" {\n lifecycle { destroy = !true }\n}", &["t.a"]),
        ("resource \"t\" \"a\" {\n lifecycle {\n action_trigger { on_failure = later }\n }\n}", &["t.a"]),
        ("module \"m\" {\n source = \"./m\"\n later = 1\n}", &["module.m"]),
        ("moved {\n from = t.a[0]\n to = t.b\n later = 1\n}", &["t.a", "t.b"]),
        ("later { what = t.a.id }", &["t.a"]),
        ("resource \"t\" \"a\" {\n lifecycle { destroy = false }\n}\nlanguage {}", &[]),
    ];
    for (text, touched) in cases {
        let facts = facts_of(&format!("{text}\nresource \"t\" \"other\" {{}}"));
        assert_eq!(Vec::from_iter(&facts.not_understood), touched, "{text}");
        assert!(facts.understands("t.other") && facts.moves.is_empty());
    }
}

#[test]
fn only_an_action_that_taints_a_new_object_counts_as_a_provisioner() {
    for (event, mode, taints) in
        [("after_create", "taint", true), ("after_update", "taint", false), ("after_create", "halt", false)]
    {
        let trigger = format!("action_trigger {{\n events = [{event}]\n on_failure = {mode}\n}}");
        let facts = facts_of(&format!("resource \"t\" \"it\" {{\n lifecycle {{\n {trigger}\n }}\n}}"));
        assert_eq!(facts.resources["t.it"].taints_unless_finished, taints, "{event} {mode}");
        assert!(facts.understands("t.it"));
    }
}
