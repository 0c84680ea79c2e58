//! Whether a second plan does only what the first was approved to do, and no harm to what is done.
//! Each error names a change, and never a value.

use crate::engine::{
    ledger::Ledger,
    plan::{Entry, Plan},
};
use serde_json::Value;
use std::collections::{BTreeMap, BTreeSet};

/// What the attempts so far have done.
#[derive(Default)]
pub struct Done {
    pub created: BTreeSet<String>,
    updated: BTreeSet<String>,
    deleted: BTreeSet<String>,
    /// Creates that failed, which can leave an object tainted.
    tried: BTreeSet<String>,
    /// What the attempts' printed plans were going to replace.
    to_replace: BTreeSet<String>,
}

impl Done {
    pub fn add(&mut self, ledger: &Ledger) {
        self.created.extend(ledger.created.keys().cloned());
        self.updated.extend(ledger.updated.iter().cloned());
        self.deleted.extend(ledger.deleted.keys().cloned());
        self.to_replace.extend(ledger.to_replace.iter().cloned());
        self.tried.extend(ledger.open_creates().map(str::to_owned));
    }

    pub fn replacements_left(&self) -> impl Iterator<Item = &String> {
        self.to_replace.difference(&self.created)
    }

    /// Whether any part of this approved change is still to do.
    pub fn leaves(&self, entry: &Entry) -> bool {
        let parts = [("create", &self.created), ("update", &self.updated), ("delete", &self.deleted)];
        let known = parts.iter().any(|(action, _)| entry.does(action));
        !known || parts.iter().any(|(action, done)| entry.does(action) && !done.contains(&entry.address))
    }

    pub fn check_harmless(&self, plan: &Plan) -> Result<(), String> {
        check_still_replaced(self.replacements_left(), plan)?;
        let undoes =
            |entry: &&Entry| entry.deposed.is_none() && (entry.does("delete") || entry.does("create"));
        match plan.changes().filter(undoes).find(|entry| self.created.contains(&entry.address)) {
            Some(entry) => Err(format!(
                "it would {} {}, which an earlier attempt created",
                entry.action(),
                entry.address
            )),
            None => Ok(()),
        }
    }

    pub fn check_approved(&self, approved: &Plan, plan: &Plan) -> Result<(), String> {
        self.check_harmless(plan)?;
        if let Some(action) = plan.first_action() {
            return Err(format!("nobody approved its plan to invoke {action}"));
        }
        let agreed: BTreeMap<_, _> =
            approved.changes().map(|entry| ((&*entry.address, entry.deposed.as_deref()), entry)).collect();
        for entry in plan.changes() {
            let (address, action) = (&*entry.address, entry.action());
            let current = agreed.get(&(address, None));
            // The old half of a replacement that creates first.
            if entry.deposed.is_some()
                && action == "delete"
                && current.is_some_and(|first| first.action() == "replace")
            {
                continue;
            }
            let fits = |first: &&&Entry| match (first.action(), action) {
                ("replace", "create") => self.deleted.contains(address),
                ("create", "replace") => self.tried.contains(address),
                (first, second) => first == second,
            };
            let Some(first) = agreed.get(&(address, entry.deposed.as_deref())).filter(fits) else {
                return Err(format!("nobody approved its plan to {action} {address}"));
            };
            let changed = changed_attributes(first, entry);
            if !changed.is_empty() {
                return Err(format!(
                    "it would {action} {address} with another {} than was approved",
                    changed.join(" and ")
                ));
            }
        }
        // Otherwise the retry would succeed with the job half done.
        let actions: BTreeMap<_, _> =
            plan.entries().iter().map(|entry| (&*entry.address, entry.action())).collect();
        let is_dropped = |first: &&Entry| {
            let second = actions.get(&*first.address).copied();
            first.deposed.is_none()
                && matches!((first.action(), second), ("create", None) | ("delete", Some("no-op")))
        };
        if let Some(first) = approved.changes().filter(|first| self.leaves(first)).find(is_dropped) {
            return Err(format!("a new plan would no longer {} {}", first.action(), first.address));
        }
        let replaced = approved.changes().filter(|first| first.action() == "replace");
        let left = replaced.map(|first| &first.address).filter(|address| !self.created.contains(*address));
        check_still_replaced(left, plan)?;
        // Values that were not known yet, and provisioners, show only here.
        match approved.configuration == plan.configuration {
            true => Ok(()),
            false => Err("the configuration has changed since the plan was approved".to_owned()),
        }
    }
}

/// `replace_triggered_by` fires only in the plan that changes its trigger. If an attempt has made that change
/// and not the replacement, a new plan no longer has it.
fn check_still_replaced<'a>(mut left: impl Iterator<Item = &'a String>, plan: &Plan) -> Result<(), String> {
    let created: BTreeSet<_> =
        plan.changes().filter(|entry| entry.does("create")).map(|entry| &entry.address).collect();
    match left.find(|address| !created.contains(address)) {
        Some(address) => Err(format!("a new plan would no longer replace {address}; use -replace for it")),
        None => Ok(()),
    }
}

fn changed_attributes<'a>(first: &'a Entry, second: &'a Entry) -> Vec<&'a str> {
    let (first, second) = (&first.change, &second.change);
    let names = [&first.after, &second.after]
        .into_iter()
        .filter_map(Value::as_object)
        .flat_map(|object| object.keys());
    let differs = |name: &&String| {
        !keeps(
            (&first.after[name], &first.after_unknown[name]),
            (&second.after[name], &second.after_unknown[name]),
        )
    };
    names.filter(differs).map(String::as_str).collect::<BTreeSet<_>>().into_iter().collect()
}

/// Whether all that was known of a value is the same now. Each is paired with the mask of its unknown parts.
fn keeps((old, old_unknown): (&Value, &Value), (new, new_unknown): (&Value, &Value)) -> bool {
    match (old, new) {
        _ if *old_unknown == true => true,
        _ if *new_unknown == true => false,
        (Value::Object(a), Value::Object(b)) => {
            let unknown = new_unknown.as_object().into_iter().flat_map(|mask| mask.keys());
            let mut keys = a.keys().chain(b.keys()).chain(unknown);
            keys.all(|key| keeps((&old[key], &old_unknown[key]), (&new[key], &new_unknown[key])))
        }
        (Value::Array(a), Value::Array(b)) => {
            a.len() == b.len()
                && (0..a.len()).all(|at| keeps((&a[at], &old_unknown[at]), (&b[at], &new_unknown[at])))
        }
        _ => old == new,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::ledger;
    use serde_json::json;

    fn plan(actions: &[&str], after: Value, after_unknown: Value) -> Plan {
        let change = json!({"actions": actions, "after": after, "after_unknown": after_unknown});
        let plan = json!({"resource_changes": [{"address": "x.y", "mode": "managed", "change": change}]});
        Plan::parse(plan.to_string().as_bytes()).unwrap()
    }

    #[test]
    fn an_unknown_value_may_become_anything_and_a_known_one_nothing() {
        let approved = plan(
            &["create"],
            json!({"tags": {"a": 1}, "list": [1, null]}),
            json!({"id": true, "list": [false, true]}),
        );
        let check =
            |after, unknown| Done::default().check_approved(&approved, &plan(&["create"], after, unknown));
        assert_eq!(check(json!({"id": "i", "tags": {"a": 1}, "list": [1, 2]}), json!({})), Ok(()));
        assert!(
            check(json!({"tags": {"a": 1, "b": 2}, "list": [1, 2]}), json!({})).unwrap_err().contains("tags")
        );
        assert!(check(json!({"tags": {"a": 1}, "list": [1, 2]}), json!({"tags": {"b": true}})).is_err());
        assert!(check(json!({"list": [1, 2]}), json!({"tags": true})).is_err());
        assert!(check(json!({"tags": {"a": 1}, "list": [1, 2, 3]}), json!({})).unwrap_err().contains("list"));
    }

    #[test]
    fn a_replacement_in_the_printed_plan_must_be_done_or_planned_again() {
        let json = r#"{"@level":"info","type":"planned_change","change":{"resource":{"addr":"x.y"},"action":"replace"}}"#;
        for printed in ["  # x.y will be replaced due to changes in replace_triggered_by", json] {
            let allows = |progress: &str, second: &[&str]| {
                let mut done = Done::default();
                done.add(&ledger::of(&format!("{printed}\n{progress}")));
                done.check_harmless(&plan(second, json!({}), json!({}))).is_ok()
            };
            assert!(!allows("", &["no-op"]));
            assert!(allows("", &["delete", "create"]));
            assert!(allows("x.y: Creation complete after 0s", &["no-op"]));
        }
    }

    #[test]
    fn an_action_may_change_only_by_what_an_attempt_did() {
        let allows = |first: &[&str], output: &str, second: &[&str]| {
            let mut done = Done::default();
            done.add(&ledger::of(output));
            done.check_approved(&plan(first, json!({}), json!({})), &plan(second, json!({}), json!({})))
                .is_ok()
        };
        let replace = &["delete", "create"];
        assert!(allows(replace, "x.y: Destruction complete after 0s\n", &["create"]));
        assert!(allows(&["create"], "x.y: Creating...\n", replace));
        assert!(!allows(&["create"], "", replace));
        assert!(!allows(&["delete"], "x.y: Destroying...\n", &["no-op"]));
        assert!(!allows(replace, "", &["no-op"]));
        assert!(allows(replace, "x.y: Creation complete after 0s\n", &["no-op"]));
        assert!(!allows(&["update"], "x.y: Modifying...\n", replace));
        assert!(!allows(replace, "x.y: Creation complete after 0s\n", replace));
    }
}
