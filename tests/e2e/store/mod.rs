//! The store: the next job repairs a run whose machine is gone.
//!
//! Each machine is a sandbox of its own, with its own checkout, home and run directory. Machines share
//! only the backend, the store, and a directory that stands for the cloud.

mod auto;
mod bad_input;
mod bucket;
mod clouds;
mod contents;
mod lease;
mod outage;
mod recognition;
mod sign_in;
mod takeover;

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    ops::{Deref, DerefMut},
    time::Duration,
};

use tempfile::TempDir;

use crate::{
    servers::{Front, Request, Verdict},
    support::{Backend, Engine, Job, Project, Report, State, Stuck},
};
use bucket::Bucket;

const APPLY: &str = "apply -auto-approve -input=false";
const KEY: &str = "0123456789abcdef0123456789abcdef";
/// The last create, which a test can make block.
const LAST: &str = "local_file.last";

struct World {
    engine: Engine,
    count: usize,
    backend: Backend,
    bucket: Bucket,
    cloud: TempDir,
}

struct Machine {
    project: Project,
    /// This machine's way to the bucket.
    front: Front,
}

impl World {
    fn new(engine: Engine, count: usize) -> Self {
        Self {
            engine,
            count,
            backend: Backend::start(),
            bucket: Bucket::default(),
            cloud: TempDir::new().unwrap(),
        }
    }

    /// Each create makes a file with a new name, so an object that is made twice shows.
    fn objects_config(&self) -> String {
        format!(
            r#"resource "local_file" "f" {{
                 count    = {}
                 filename = "{}/${{count.index}}_${{uuid()}}"
                 content  = "hunter2"
                 lifecycle {{ ignore_changes = [filename] }}
               }}"#,
            self.count,
            self.cloud.path().display()
        )
    }

    /// A fresh checkout on a fresh machine, with the bucket as its store.
    fn machine(&self) -> Machine {
        self.machine_on(Some(&self.backend))
    }

    fn machine_with_local_state(&self) -> Machine {
        self.machine_on(None)
    }

    fn machine_on(&self, backend: Option<&Backend>) -> Machine {
        let (mut project, front) =
            (Project::new(self.engine).without_blocking_on_loss(), self.bucket.front());
        project.set_env(
            "TFBELAY_STORE",
            format!("gs://{}/runs?endpoint=http://{}", bucket::NAME, front.address()),
        );
        project.set_env("GOOGLE_OAUTH_ACCESS_TOKEN", "test");
        let last = r#"resource "local_file" "last" {
                        filename   = "last"
                        content    = "stuck"
                        depends_on = [local_file.f]
                      }"#;
        project.configure_files(backend, &[&self.objects_config()]);
        project.write("last.tf", last);
        Machine { project, front }
    }

    /// Starts an apply, and returns when it has made the objects and blocks in the last create.
    #[track_caller]
    fn start(&self, machine: &Machine, options: &str) -> (Job, Stuck) {
        let stuck = machine.block_last_create();
        let mut job = machine.belay(options, APPLY).spawn();
        stuck.wait_until_blocking(&mut job);
        (job, stuck)
    }

    /// Such an apply dies with its machine, and its lease runs out.
    #[track_caller]
    fn lose(&self, machine: Machine) {
        self.start(&machine, "").0.kill_everything();
        assert!(self.backend.lock().is_some() && self.backend.state().addresses().is_empty());
        self.let_leases_run_out();
    }

    /// Starts a `recover` on a new machine, and holds its claim on the run back at that machine's front.
    #[track_caller]
    fn start_rescue_up_to_its_claim(&self) -> (Job, Machine) {
        let rescuer = self.machine();
        let mut job = rescuer.start_held_rescue();
        job.wait_for("its claim", |_| rescuer.front.is_holding());
        (job, rescuer)
    }

    fn let_leases_run_out(&self) {
        self.bucket.contents().clock_ahead += Duration::from_secs(3600);
    }

    /// The files in the cloud, by the address that made them.
    fn objects(&self) -> BTreeMap<String, Vec<String>> {
        let mut objects = BTreeMap::<_, Vec<_>>::new();
        for entry in fs::read_dir(self.cloud.path()).unwrap() {
            let path = entry.unwrap().path();
            let index = path.file_name().unwrap().to_str().unwrap().split('_').next().unwrap();
            objects.entry(format!("local_file.f[{index}]")).or_default().push(path.display().to_string());
        }
        objects
    }

    /// Each object exists and is in the state. Only those that were named may exist twice.
    #[track_caller]
    fn assert_each_made_once(&self, state: &State, named: &BTreeSet<String>) {
        let (objects, instances) = (self.objects(), state.instances());
        assert_eq!(objects.len(), self.count);
        for (address, files) in objects {
            let tracked = instances.get(&address).unwrap_or_else(|| panic!("{address} is not in the state"));
            assert!(files.iter().any(|file| tracked["attributes"]["filename"] == *file), "{address}");
            assert!(files.len() == 1 || named.contains(&address), "{address} was made twice, and not named");
        }
    }

    #[track_caller]
    fn assert_repaired(&self) {
        self.assert_each_made_once(&self.backend.state(), &BTreeSet::new());
        assert_eq!(self.backend.lock(), None);
    }
}

impl Machine {
    /// Starts a `recover`, whose claim on a run is held back at this machine's front.
    fn start_held_rescue(&self) -> Job {
        let is_claim = |request: &Request| request.method == "PUT" && !request.body.is_empty();
        self.front.set_rule(move |request| if is_claim(request) { Verdict::Hold } else { Verdict::Pass });
        self.recover("").spawn()
    }

    /// The bucket refuses this machine's writes and deletes.
    fn allow_only_reads(&self) {
        self.front.set_rule(|request| {
            if matches!(&*request.method, "GET" | "HEAD") { Verdict::Pass } else { Verdict::Refuse }
        });
    }

    /// Three more creates, which begin only after the last one. They make [`Project::objects`].
    fn add_creates_after_the_last(&self) {
        self.write(
            "more.tf",
            self.files("more", 3).replace("count ", "depends_on = [local_file.last]\ncount "),
        );
    }

    fn block_last_create(&self) -> Stuck {
        let stuck = self.stuck("last");
        self.write("last.tf", stuck.config_after("local_file.f"));
        stuck
    }
}

impl Deref for Machine {
    type Target = Project;

    fn deref(&self) -> &Project {
        &self.project
    }
}

impl DerefMut for Machine {
    fn deref_mut(&mut self) -> &mut Project {
        &mut self.project
    }
}

#[track_caller]
fn assert_only_the_last_create_is_uncertain(report: &Report) {
    assert_eq!(report.uncertain(), [LAST.to_owned()].into(), "{report}");
    assert!(report.untracked().is_empty(), "{report}");
}
