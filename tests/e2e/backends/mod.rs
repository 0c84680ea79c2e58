//! The same scenarios on every backend that people use, and the faults that only one of them has.

mod identity;
mod repairs;
mod scenarios;
pub mod sites;

use std::ops::Deref;

use crate::support::{Engine, Finished, Job, Launch, Project, Stuck};
use sites::{Kind, Site};

/// Makes a module of tests that call the function of the same name, for each backend and each engine listed with it.
macro_rules! on_backends {
    ($test:ident: $($name:ident $kind:ident [$($engine:ident),+]),+ $(,)?) => {
        mod $test {
            $(mod $name {
                $($crate::backends::on_backends!(@$engine $test $kind);)+
            })+
        }
    };
    (@terraform $test:ident $kind:ident) => {
        #[test]
        fn terraform() {
            super::super::$test($crate::backends::Kind::$kind, $crate::support::Engine::Terraform);
        }
    };
    (@opentofu $test:ident $kind:ident) => {
        #[test]
        fn opentofu() {
            super::super::$test($crate::backends::Kind::$kind, $crate::support::Engine::OpenTofu);
        }
    };
}
use on_backends;

const APPLY: &str = "apply -auto-approve -input=false";

/// An initialised project whose state is at a site.
struct Scene<S: ?Sized = dyn Site> {
    kind: Kind,
    project: Project,
    site: Box<S>,
}

impl Scene {
    #[track_caller]
    fn new(kind: Kind, engine: Engine, workspace: &str) -> Self {
        let site = kind.site(workspace);
        Self { kind, project: site.project(engine), site }
    }
}

impl<S: Site + ?Sized> Scene<S> {
    /// Configures `count` objects, and then one more create, called `name`, that blocks.
    fn objects_then_stuck(&self, count: usize, name: &str) -> Stuck {
        let stuck = self.stuck(name);
        self.write("main.tf", self.files("f", count) + "\n" + &stuck.config_after("local_file.f"));
        stuck
    }

    /// Starts an apply, and waits until its create blocks and tfbelay knows all that it can of the lock.
    #[track_caller]
    fn start(&self, apply: Launch, stuck: &Stuck) -> Job {
        let mut job = apply.spawn();
        stuck.wait_until_blocking(&mut job);
        let lock = self.site.lock().expect("the engine holds no lock");
        if self.kind.shows_its_holder() {
            job.wait_for("tfbelay to learn the lock's ID", |_| self.knows_lock(&lock));
        }
        job
    }

    /// Runs the command with `word` in it that the report tells a person to run, as that person would.
    #[track_caller]
    fn run_suggested(&self, finished: &Finished, word: &str) {
        let mut job = self.shell(&suggested(finished, word)).spawn();
        job.send("yes\n");
        job.wait().expect_code(0);
    }
}

#[track_caller]
fn suggested(finished: &Finished, word: &str) -> String {
    let report = finished.report();
    let mut commands = report["todo"].as_array().unwrap().iter().filter_map(|item| item["command"].as_str());
    let Some(command) = commands.find(|command| command.contains(word)) else {
        panic!("no command with {word:?} was suggested\n{finished}")
    };
    command.to_owned()
}

impl<S: ?Sized> Deref for Scene<S> {
    type Target = Project;

    fn deref(&self) -> &Project {
        &self.project
    }
}
