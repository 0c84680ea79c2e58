//! The task files for plan, apply and recover, as `pipeline.yml` uses them.

use std::cell::Cell;

use super::{Abort, Pipeline, Site, containerd, guardian, named, string, yaml};
use crate::{examples::site::LEASE, support::*};

/// The pipeline once its plan job has passed.
fn planned<'a>(site: &'a Site, params: &[(&'static str, &str)]) -> Pipeline<'a> {
    let mut pipeline = Pipeline::new(site, "concourse/pipeline.yml");
    pipeline.params.insert("TFBELAY_STORE", site.store_url());
    pipeline.params.insert("TFBELAY_LEASE", LEASE.into());
    pipeline.params.extend(params.iter().map(|(name, value)| (*name, value.to_string())));
    passes(&mut pipeline, "plan");
    pipeline
}

fn passes(pipeline: &mut Pipeline, job: &str) -> Finished {
    let mut build = pipeline.build(job, &|job| panic!("the task hangs\n{}", job.output()));
    let finished = build.task(job).expect_code(0);
    assert!(build.passed, "{}", build.task("recover"));
    finished
}

#[test]
fn an_abort_on_containerd_comes_down_whole_and_the_next_builds_pass() {
    let site = Site::remote();
    let module = "my $(module)";
    site.project.shell(r#"mkdir "$TO" && mv *.tf "$TO""#).env("TO", module).run().expect_code(0);
    let mut pipeline = planned(&site, &[("MODULE", module)]);

    let run = Cell::default();
    let mut build = pipeline.build("apply", &|job| {
        run.set(site.id_of_apply());
        containerd(job)
    });

    site.assert_came_down_whole(build.task("apply"));
    site.assert_came_down_whole(build.task("recover").expect_code(123));

    site.stuck.release();
    pipeline.params.insert("TFBELAY_DISMISS", run.take());
    passes(&mut pipeline, "plan");
    passes(&mut pipeline, "apply").expect_text("1 added");
    site.assert_deployed();
}

/// The `ensure` task is in another container, with a copy of the run at another path.
fn recover_repairs_through_the_store(abort: Abort) {
    let site = Site::remote();

    let mut build = planned(&site, &[]).build("apply", abort);

    site.assert_came_down_whole(build.task("recover").expect_code(123));
}
crate::cases!(recover_repairs_through_the_store:
    after_guardian(&guardian),
    after_a_kill(&Job::kill_everything),
);

#[test]
fn the_next_plan_repairs_a_build_whose_worker_was_lost() {
    let site = Site::remote();
    let mut pipeline = planned(&site, &[]);
    pipeline.loses_worker = true;
    let run = Cell::default();
    pipeline.build("apply", &|job| {
        run.set(site.id_of_apply());
        job.kill_everything()
    });
    assert!(site.backend.lock().is_some() && site.project.lost(&site.backend.state()).len() == 20);

    site.stuck.release();
    passes(&mut pipeline, "plan").expect_text("1 to add");
    pipeline.params.insert("TFBELAY_DISMISS", run.take());
    passes(&mut pipeline, "apply");

    site.assert_deployed();
}

#[test]
fn the_tasks_give_changes_in_flight_all_but_three_minutes_of_the_steps_timeout() {
    let pipeline = yaml("concourse/pipeline.yml");
    let minutes = |node| humantime::parse_duration(string(node)).unwrap().as_secs() / 60;
    let tasks = ["plan", "apply"].map(|name| (name, yaml(&format!("concourse/tasks/{name}.yml"))));
    for (name, task) in &tasks {
        let step = &named(&pipeline["jobs"], name)["plan"][1];
        let own =
            minutes(&task["params"]["TFBELAY_TIMEOUT"]) + minutes(&task["params"]["TFBELAY_TIMEOUT_GRACE"]);
        assert_eq!(own + 3, minutes(&step["timeout"]), "{name}");
    }
}

#[test]
fn an_aborted_plan_leaves_no_lock_and_no_saved_plan() {
    let site = Site::remote();
    // Reading the FIFO blocks the plan, as writing it blocks the create.
    let fifo = site.project.outside("stuck.fifo");
    site.project
        .write("read.tf", format!(r#"data "local_file" "slow" {{ filename = "{}" }}"#, fifo.display()));
    let mut pipeline = Pipeline::new(&site, "concourse/pipeline.yml");
    pipeline.params.insert("TFBELAY_STORE", site.store_url());

    let mut build = pipeline.build("plan", &containerd);

    build.task("recover").expect_code(0);
    assert_eq!(site.backend.lock(), None);
    assert!(pipeline.resources.is_empty());
}

#[test]
fn with_no_store_the_lock_of_a_task_that_may_still_live_is_named_and_kept() {
    let site = Site::remote();
    let kill = |job: &mut Job| {
        site.backend.wait_for_known_lock(&site.project, job);
        job.kill_everything()
    };

    let mut build = planned(&site, &[("TFBELAY_STORE", "")]).build("apply", &kill);

    let lock = site.backend.lock_id().expect("the lock was released without proof");
    let recovered = build.task("recover").expect_code(123).expect_text(&lock);
    site.project.assert_accounted_for(&site.backend.state(), &recovered.report());
}
