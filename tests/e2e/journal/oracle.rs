//! The engine is the oracle: the state before an apply, plus its journal, must equal the state that the engine saves.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
};

use fastrand::Rng;
use serde_json::{Value, json};

use super::{
    Planned,
    generator::{DROPPED_ATTRIBUTE, Generator},
    planned_in,
};
use crate::{
    cases,
    support::{Engine, Engine::*, Project, State},
};

const ROUNDS: usize = 4;

cases!(random_changes:
    terraform(Terraform, "terraform"),
    opentofu(OpenTofu, "opentofu"),
    terraform_1_5(Terraform1_5, "terraform_1_5"),
);

/// Runs the seeds that `seeds.txt` has under this name. `scripts/oracle` asks for others with `ORACLE_SEED`.
/// Only that search also cuts the journals: the engine's threads order the records, so no seed fixes what a cut keeps.
fn random_changes(engine: Engine, name: &str) {
    if let Ok(seed) = std::env::var("ORACLE_SEED") {
        assert!(check_seed(engine, seed.parse().unwrap(), Cut::Anywhere) > 0);
        return;
    }
    let seeds =
        include_str!("seeds.txt").lines().filter_map(|line| line.strip_prefix(name)?.strip_prefix(' '));
    let rounds: usize = seeds.map(|seed| check_seed(engine, seed.parse().unwrap(), Cut::None)).sum();
    assert!(rounds >= ROUNDS - 1, "add a seed that the engine can plan");
}

/// Returns how many rounds the engine could plan.
fn check_seed(engine: Engine, seed: u64, cut: Cut) -> usize {
    let mut oracle = Oracle::new(Project::new(engine), seed, cut);
    let mut generator = Generator::new(seed);
    for round in 0..ROUNDS {
        println!("seed {seed}, round {round}");
        let how = [How::Plain, How::Json, How::SavedPlan][(round + seed as usize) % 3];
        oracle.check(&generator.write(&oracle.project), how);
        generator.change(&oracle.project);
    }
    oracle.checked
}

cases!(what_the_generator_does_not_write: terraform(Terraform), opentofu(OpenTofu));

fn what_the_generator_does_not_write(engine: Engine) {
    let mut oracle = match std::env::var("ORACLE_SEED") {
        Ok(seed) => Oracle::new(Project::new(engine), seed.parse().unwrap(), Cut::Anywhere),
        Err(_) => Oracle::new(Project::new(engine), 1, Cut::AtTheEnd),
    };
    let project = &oracle.project;
    project.write(
        "outer/main.tf",
        r#"terraform {
             required_providers {
               dice = { source = "hashicorp/random", configuration_aliases = [dice.left] }
             }
           }
           module "inner" {
             source    = "../inner"
             count     = 2
             providers = { random = dice.left }
           }
           resource "null_resource" "own" {}
           output "pets" { value = module.inner[*].pet }"#
            .to_owned()
            + "\n",
    );
    let json = json!({
        "resource": {"random_pet": {"p": {"keepers": {"secret": "a ${random_password.p.result}", "open": "b"}}},
                     "random_password": [{"p": {"length": 8, "lifecycle": {"create_before_destroy": true}}}]},
        "output": {"pet": {"value": "${random_pet.p.id}"}},
    });
    project.write("inner/main.tf.json", json.to_string());
    // As an editor on Windows saves it.
    project
        .write("a_override.tf", "\u{feff}resource \"random_id\" \"a\" {\r\n  provider = random.one\r\n}\r\n");
    let common = r#"
        provider "random" { alias = "one" }
        data "local_file" "main" { filename = "inner/main.tf.json" }
        resource "random_id" "a" { byte_length = 4 }
        resource "random_integer" "large" {
          min = 9007199254740993
          max = 9007199254740999
        }
        module "outer" {
          source     = "./outer"
          providers  = { dice.left = random.one }
          depends_on = [random_id.a]
        }
        resource "null_resource" "last" {
          triggers = merge({ pets = join(",", module.outer.pets) }, { read = sensitive(data.local_file.main.id) })
        }"#;
    let by_instance = r#"
        provider "null" {
          alias    = "each"
          for_each = toset(["a", "b"])
        }
        resource "null_resource" "by_instance" {
          for_each = { a = 1, b = 2 }
          provider = null.each[each.key]
        }"#;
    let common = common.to_owned() + if engine == OpenTofu { by_instance } else { "" };
    oracle.check(&format!("{common}\nresource \"random_pet\" \"left\" {{}}"), How::Plain);
    let later = r#"
        removed {
          from = random_pet.left
          lifecycle { destroy = false }
        }
        import {
          for_each = toset(["1ms"])
          to       = time_sleep.imported[each.key]
          id       = "${each.key},"
        }
        resource "time_sleep" "imported" {
          for_each        = toset(["1ms"])
          create_duration = "2ms"
        }"#;
    // OpenTofu moves the module's objects to `module.outer[0]`. Terraform replaces them.
    let common =
        common.replace("\"./outer\"", "\"./outer\"\ncount = 1").replace("module.outer.", "module.outer[0].");
    oracle.check(&(common + later), How::Plain);
    assert_eq!(oracle.checked, 2);
}

#[derive(Clone, Copy, PartialEq)]
enum How {
    Plain,
    Json,
    SavedPlan,
}

/// Where a kill is imagined, for the checks of the state that it would leave.
#[derive(Clone, Copy)]
enum Cut {
    None,
    /// The only place that does not depend on the order of the engine's threads.
    AtTheEnd,
    Anywhere,
}

struct Oracle {
    project: Project,
    seed: u64,
    random: Rng,
    round: usize,
    cut: Cut,
    /// The rounds that the engine could plan.
    checked: usize,
}

/// By address and whether it is deposed. Each has its resource's `provider`.
type Objects = BTreeMap<(String, bool), Vec<Value>>;

impl Oracle {
    fn new(project: Project, seed: u64, cut: Cut) -> Self {
        Self { project, seed, random: Rng::with_seed(seed), round: 0, cut, checked: 0 }
    }

    /// Applies `configuration` with a journal, and checks the whole journal and a cut one.
    fn check(&mut self, configuration: &str, how: How) {
        self.round += 1;
        self.project.configure(&[configuration, &keep_journal(self.round)]);
        let before = fs::read_to_string(self.project.path("terraform.tfstate")).unwrap_or_default();
        let plan = self.project.bare("plan -json -out=saved.plan").run();
        // Some mixtures of `create_before_destroy` and removed resources are more than the engine can order.
        if plan.mentions("Error: Cycle") {
            return;
        }
        let planned = planned_in(&plan.expect_code(0).stdout);
        self.checked += 1;
        let arguments = match how {
            How::Plain => "apply -auto-approve",
            How::Json => "apply -auto-approve -json",
            How::SavedPlan => "apply saved.plan",
        };
        let applied = self.project.belay("--journal", arguments).run().expect_not_told("no-journal");
        let journal =
            fs::read(self.project.outside("kept")).unwrap_or_else(|_| panic!("{}", applied.output()));
        fs::remove_file(self.project.outside("kept")).unwrap();
        let saved = self.project.read("terraform.tfstate");

        let replayed = self.replay(&journal, &before);
        self.assert_same(&objects(&replayed), &objects(&saved), &planned);
        assert_eq!(self.replay(&journal, &saved), saved, "the engine's own state lacks nothing");

        // A cut stands for a kill, and also for a state that the engine saved part of the way.
        let length = match self.cut {
            Cut::None => return,
            Cut::AtTheEnd => journal.len(),
            Cut::Anywhere => {
                let first_change = self.shortest_with_a_change(&journal, &before);
                self.random.usize(first_change..journal.len())
            }
        };
        let cut = self.replay(&journal[..length], &before);
        let part_way = without_pending_taints(&cut, &saved);
        self.assert_same(&objects(&self.replay(&journal, &part_way)), &objects(&replayed), &planned);
        self.assert_next_plan_is_harmless(&before, &cut, &saved, &planned);
    }

    fn replay(&self, journal: &[u8], state: &str) -> String {
        self.project.write("../replayed.journal", journal);
        self.project.write("../replayed.tfstate", state);
        self.project
            .command("tfbelay replay-journal ../replayed.journal ../replayed.tfstate")
            .run()
            .expect_code(0)
            .stdout
    }

    /// The length, to within a twentieth, from which the journal changes the state.
    fn shortest_with_a_change(&self, journal: &[u8], before: &str) -> usize {
        let lengths: Vec<usize> = (0..20).map(|step| journal.len() * step / 20).collect();
        lengths[lengths.partition_point(|length| self.replay(&journal[..*length], before) == before).min(19)]
    }

    /// Every field must be equal, with these exceptions, which the engine's next plan corrects:
    /// - An object that is yet to be destroyed has the configuration's dependencies beside its old ones.
    /// - No call shows that the engine planned a `terraform_data`, so one that it did not change is left as it was.
    /// - Only the newest Terraform stores an inherited `create_before_destroy` as soon as it creates the object,
    ///   and only in the instances that are referred to.
    /// - OpenTofu can leave dependencies out in one instance of a module, and save them in another.
    #[track_caller]
    fn assert_same(&self, replayed: &Objects, saved: &Objects, planned: &Planned) {
        assert_eq!(Vec::from_iter(replayed.keys()), Vec::from_iter(saved.keys()));
        let creates_first =
            |objects: &[Value]| objects.iter().any(|object| object["create_before_destroy"] == true);
        let creating_first: BTreeSet<&str> = saved
            .iter()
            .filter(|(_, objects)| creates_first(objects))
            .map(|(key, _)| resource_of(&key.0))
            .collect();
        let in_modules = saved.iter().filter(|(key, _)| key.0.starts_with("module."));
        let dependencies_in_modules: Vec<(&str, &Value)> =
            in_modules.map(|(key, objects)| (resource_of(&key.0), &objects[0]["dependencies"])).collect();
        for ((key, replayed), saved) in replayed.iter().zip(saved.values()) {
            assert_eq!(replayed.len(), saved.len(), "{key:?}");
            for (replayed, saved) in replayed.iter().zip(saved) {
                let (mut replayed, mut saved) = (replayed.clone(), saved.clone());
                let actions = planned.get(&key.0).cloned().unwrap_or_default();
                if key.0.contains("terraform_data.") && actions.iter().all(|action| action == "move") {
                    for field in ["dependencies", "create_before_destroy"] {
                        replayed[field] = saved[field].clone();
                    }
                }
                let is_saved_elsewhere = self.project.engine == OpenTofu
                    && key.0.starts_with("module.")
                    && dependencies_in_modules.contains(&(resource_of(&key.0), &replayed["dependencies"]));
                if actions.contains("delete") || is_saved_elsewhere {
                    let take = |object: &mut Value| {
                        object["dependencies"].take().as_array().cloned().unwrap_or_default()
                    };
                    let (more, fewer) = (take(&mut replayed), take(&mut saved));
                    assert!(
                        fewer.iter().all(|dependency| more.contains(dependency)),
                        "{key:?}: {more:?} {fewer:?}"
                    );
                }
                let is_inherited_late =
                    self.project.engine != Terraform || creating_first.contains(resource_of(&key.0));
                if is_inherited_late && replayed["create_before_destroy"] == true {
                    saved["create_before_destroy"] = true.into();
                }
                assert_same_value(&replayed, &saved, &key.0);
            }
        }
    }

    /// After a cut, the next plan destroys only what this one meant to, and what a provisioner left tainted.
    fn assert_next_plan_is_harmless(&self, before: &str, cut: &str, saved: &str, planned: &Planned) {
        if cut == before {
            return;
        }
        self.project.write("cut.tfstate", cut);
        let (before, cut, saved) = (objects(before), objects(cut), objects(saved));
        let mut old_values: Vec<Value> =
            before.values().flatten().map(|object| object["attributes"].clone()).collect();
        for value in &mut old_values {
            value.as_object_mut().unwrap().remove(DROPPED_ATTRIBUTE);
        }
        let next = self.project.bare("plan -json -state=cut.tfstate -refresh=false").run().expect_code(0);
        for (address, actions) in planned_in(&next.stdout) {
            let Some([current]) = cut.get(&(address.clone(), false)).map(Vec::as_slice) else { continue };
            let only_the_deposed =
                actions.iter().eq(["delete"]) && cut.contains_key(&(address.clone(), true));
            if !destroys(&actions) || only_the_deposed || current["status"] == "tainted" {
                continue;
            }
            assert!(planned.get(&address).is_some_and(destroys), "the next apply would destroy {address}");
            // An object that the plan imports and then replaces is in neither state.
            let is_kept_by_the_apply =
                saved.values().flatten().any(|it| it["attributes"] == current["attributes"]);
            assert!(
                old_values.contains(&current["attributes"]) || !is_kept_by_the_apply,
                "the next apply would destroy the new {address}"
            );
        }
    }
}

impl Drop for Oracle {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let kept =
                format!("{}/oracle-{:?}-{}", env!("CARGO_TARGET_TMPDIR"), self.project.engine, self.seed);
            self.project.command(&shell_words::join(["cp", "-rT", "..", &kept])).run();
            println!("the project, its journal and its states are in {kept}");
        }
    }
}

/// `TYPE.NAME`, without the module and the key. No generated key has a dot.
fn resource_of(address: &str) -> &str {
    let inside_module = address.split_once("].").map_or(address, |(_, rest)| rest);
    inside_module.split('[').next().unwrap()
}

fn destroys(actions: &BTreeSet<String>) -> bool {
    actions.contains("delete") || actions.contains("replace")
}

/// A clean run removes its journal, so a provisioner makes a second link to it. An earlier run that failed may
/// have kept its own.
fn keep_journal(round: usize) -> String {
    format!(
        r#"resource "null_resource" "keep_journal" {{
             triggers = {{ round = {round} }}
             provisioner "local-exec" {{ command = "ln \"$(find \"$XDG_STATE_HOME\" -name journal | sort | tail -n 1)\" ../kept" }}
           }}"#
    )
}

fn objects(state: &str) -> Objects {
    let mut objects = Objects::new();
    let State(state) = if state.is_empty() { State::default() } else { State::parse(state) };
    // The journal has no data sources.
    for resource in state["resources"].as_array().into_iter().flatten().filter(|it| it["mode"] == "managed") {
        let mut alone = State(json!({"resources": [resource]}));
        for instance in alone.0["resources"][0]["instances"].as_array_mut().unwrap() {
            if instance["provider"].is_null() {
                instance["provider"] = resource["provider"].clone();
            }
        }
        for (name, instance) in alone.instances() {
            let mut fields = instance.as_object().unwrap().clone();
            let is_deposed = fields.remove("deposed").is_some();
            // The engine reads an absent field as zero or empty.
            fields.retain(|_, value| *value != json!([]) && *value != 0);
            for list in ["sensitive_attributes", "dependencies"] {
                if let Some(Value::Array(items)) = fields.get_mut(list) {
                    items.sort_by_key(Value::to_string);
                }
            }
            let address = name.split(" (deposed").next().unwrap().to_owned();
            let at_address = objects.entry((address, is_deposed)).or_default();
            at_address.push(fields.into());
            at_address.sort_by_key(|object| object["attributes"].to_string());
        }
    }
    objects
}

/// The engine saves a new object before its provisioners have run, and has not tainted it then.
fn without_pending_taints(cut: &str, saved: &str) -> String {
    if !cut.contains("tainted") {
        return cut.to_owned();
    }
    let (State(mut state), saved) = (State::parse(cut), objects(saved));
    let ready: Vec<&Value> = saved.values().flatten().filter(|object| object["status"].is_null()).collect();
    for resource in state["resources"].as_array_mut().unwrap() {
        for instance in resource["instances"].as_array_mut().unwrap() {
            if ready.iter().any(|object| object["attributes"] == instance["attributes"]) {
                instance.as_object_mut().unwrap().remove("status");
            }
        }
    }
    state.to_string()
}

#[track_caller]
fn assert_same_value(replayed: &Value, saved: &Value, place: &str) {
    match (replayed, saved) {
        (Value::Object(ours), Value::Object(theirs)) => {
            for name in ours.keys().chain(theirs.keys()) {
                assert_same_value(&replayed[name], &saved[name], &format!("{place}/{name}"));
            }
        }
        _ => assert_eq!(replayed, saved, "{place}: the replay's, and then the engine's"),
    }
}
