//! Creates of the real AWS provider that a stop cuts short: their receipts, and how the next job keeps them.

mod cloud;
mod every_type;
mod next_job;
mod refusals;

use std::{
    collections::BTreeMap,
    fs,
    path::Path,
    sync::{Mutex, MutexGuard, PoisonError},
};

use serde_json::Value;

use crate::support::{Backend, Engine, Job, Project, State, cached};
use cloud::Cloud;

const APPLY: &str = "apply -auto-approve -input=false -parallelism=50";
const EXAMPLES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/e2e/slow_creates/types");
/// The examples' database has this as a write-only value, and the provider logs it.
const PASSWORD: &str = "password-that-only-the-log-has";

/// Each start of the AWS provider takes seconds of CPU, and these tests make dozens. If they all ran at once on
/// a small machine, their waits would run out. So only one runs at a time for each engine.
static TERRAFORM_TURN: Mutex<()> = Mutex::new(());
static OPENTOFU_TURN: Mutex<()> = Mutex::new(());

/// What all machines share.
struct World {
    engine: Engine,
    cloud: Cloud,
    backend: Backend,
    variables: String,
    configuration: String,
    _turn: MutexGuard<'static, ()>,
}

impl World {
    fn new(engine: Engine, configuration: String) -> Self {
        let turn = if matches!(engine, Engine::OpenTofu) { &OPENTOFU_TURN } else { &TERRAFORM_TURN };
        let turn = turn.lock().unwrap_or_else(PoisonError::into_inner);
        let cloud = Cloud::new();
        Self {
            engine,
            variables: cloud.network(),
            cloud,
            backend: Backend::start(),
            configuration,
            _turn: turn,
        }
    }

    /// A fresh checkout on a fresh machine.
    fn machine(&self) -> Project {
        let mut project = Project::new(self.engine);
        // Receipts are read from the provider's log.
        project.use_providers_logs();
        project.set_env("AWS_ENDPOINT_URL", format!("http://{}", self.cloud.front.address()));
        project.set_env("AWS_EC2_METADATA_DISABLED", "true");
        project.set_env("AWS_ACCESS_KEY_ID", "test");
        project.set_env("AWS_SECRET_ACCESS_KEY", "test");
        project.write("base.tf", include_str!("base.tf"));
        project.write("terraform.tfvars.json", &self.variables);
        project.write("backend.tf", self.backend.config());
        project.write("main.tf", &self.configuration);
        let plugins = cached("tools/large-providers/plugins");
        project
            .bare(&format!("init -plugin-dir={}", shell_words::quote(plugins.to_str().unwrap())))
            .run()
            .expect_code(0);
        project.remove_provider_checksums();
        project
    }

    /// Starts an apply, and returns once that many creates are in their wait and have their receipts.
    #[track_caller]
    fn start(&self, machine: &Project, options: &str, creates: usize) -> Job {
        self.cloud.fall_silent_after(creates);
        let mut job = machine.belay(options, APPLY).spawn();
        job.wait_for("the receipts", |_| receipts_under(&machine.run_dir()) == creates);
        job
    }
}

fn example(type_name: &str) -> String {
    fs::read_to_string(format!("{EXAMPLES}/{type_name}.tf")).unwrap()
}

/// Counts the receipts in the journals of a run directory or a store, by the bytes that start a receipt's id.
fn receipts_under(directory: &Path) -> usize {
    if !directory.exists() {
        return 0;
    }
    let mut files = Project::files_under(directory);
    // A store writes each piece under a name like `7#1` first. Until that is on the disk, the piece does not count.
    files.retain(|path, _| !path.file_name().unwrap().to_string_lossy().contains('#'));
    let after_each_start = files.values().flat_map(|bytes| {
        memchr::memmem::find_iter(bytes, b"\x0a\x02id\x12").filter_map(|start| bytes.get(start + 6))
    });
    // A schema's attribute `id` starts with the same bytes, and goes on with its type in JSON.
    after_each_start.filter(|byte| byte.is_ascii_alphanumeric()).count()
}

/// The id at each address that is tainted.
fn tainted_in(state: &State) -> BTreeMap<String, String> {
    let instances = state.instances();
    state.ids().into_iter().filter(|(address, _)| instances[address]["status"] == "tainted").collect()
}

/// The actions at each address of the plan in the file `plan`, such as `["delete","create"]`.
fn planned_actions(machine: &Project) -> BTreeMap<String, Value> {
    let plan: Value =
        serde_json::from_str(&machine.bare("show -json plan").run().expect_code(0).stdout).unwrap();
    let changes = plan["resource_changes"].as_array().unwrap().iter();
    changes.map(|it| (it["address"].as_str().unwrap().to_owned(), it["change"]["actions"].clone())).collect()
}

#[track_caller]
fn assert_password_is_nowhere_under(directory: &Path) {
    let files = Project::files_under(directory);
    assert!(!files.is_empty());
    for (path, bytes) in files {
        assert!(!String::from_utf8_lossy(&bytes).contains(PASSWORD), "{} has the password", path.display());
    }
}
