//! `--store auto` can be set for every project: it never refuses an apply that would work without it.

use super::*;
use crate::{
    backends::sites::{Kind, S3, Site},
    support::{Engine::*, Signal::SIGTERM},
};

#[test]
fn on_a_backend_with_no_bucket_every_command_goes_on() {
    let world = World::new(OpenTofu, 1);
    let mut machine = world.machine();
    machine.set_env("TFBELAY_STORE", "auto");
    machine.belay("", APPLY).run().expect_code(0).expect_told("going-on-without-store");
    world.assert_repaired();
    machine.recover("").run().expect_code(0);
    assert!(machine.report("").uncertain().is_empty());
    world.machine().recover("--store auto").run().expect_code(0).expect_told("no-run-on-record");
}

#[test]
fn under_a_policy_for_the_state_alone_it_names_every_permission_once_and_keeps_the_local_journal() {
    let (site, world) = (Kind::S3LockFile.site("default"), World::new(Terraform, 2));
    let project = site.project(Terraform);
    site.front().set_rule(|request| {
        let is_for_the_store = request.path().contains("tfbelay") || request.parameter("delete").is_some();
        if is_for_the_store { Verdict::Refuse } else { Verdict::Pass }
    });
    let stuck = project.stuck("last");
    project.write("main.tf", world.objects_config() + "\n" + &stuck.config_after("local_file.f"));
    let mut job = project.belay("--store auto", APPLY).spawn();
    stuck.wait_until_blocking(&mut job);
    let killed = job.kill_everything();
    assert_eq!(killed.stderr.matches("s3:GetObject, s3:PutObject, s3:DeleteObject").count(), 1, "{killed}");

    assert_only_the_last_create_is_uncertain(
        &project.recover("--store auto").run().expect_code(123).report(),
    );
    world.assert_each_made_once(&site.state(), &BTreeSet::new());
}

#[test]
fn a_dead_run_that_it_can_read_and_not_repair_still_stops_an_apply_that_no_lock_would() {
    let (site, world) = (Kind::S3LockFile.site("default"), World::new(OpenTofu, 1));
    let (lost, next) = (site.project(OpenTofu), site.project(OpenTofu));
    let stuck = lost.stuck("last");
    lost.write("main.tf", world.objects_config() + "\n" + &stuck.config_after("local_file.f"));
    let mut job = lost.belay("--store auto", &format!("{APPLY} -lock=false")).spawn();
    stuck.wait_until_blocking(&mut job);
    job.kill_everything();

    site.front().set_rule(|request| {
        if request.method == "PUT" && request.path().contains("tfbelay") {
            Verdict::Refuse
        } else {
            Verdict::Pass
        }
    });
    next.write("main.tf", world.objects_config());
    next.belay("--store auto", APPLY).run().expect_code(125);
    assert_eq!(world.objects().values().flatten().count(), 1);
}

/// All workspaces once had their runs beside the default workspace's key, which is where the URL puts this one.
#[test]
fn a_run_in_the_place_that_all_workspaces_shared_is_seen_alive_and_repaired_when_dead() {
    let (site, world) = (S3::new(Kind::S3LockFile, "prod"), World::new(OpenTofu, 2));
    let lost = site.project(OpenTofu);
    let mut next = Project::new(OpenTofu);
    site.configure(&mut next);
    next.bare("workspace select prod").run().expect_code(0);
    next.write("main.tf", world.objects_config());

    let stuck = lost.stuck("last");
    lost.write("main.tf", world.objects_config() + "\n" + &stuck.config_after("local_file.f"));
    let mut job = lost.belay(&format!("--store s3://{}/app.tfbelay --lease 16s", site.bucket), APPLY).spawn();
    stuck.wait_until_blocking(&mut job);
    next.recover("--store auto").run().expect_code(0).expect_told("stored-run-alive");

    job.kill_everything();
    assert_only_the_last_create_is_uncertain(&next.recover("--store auto").run().expect_code(123).report());
    world.assert_each_made_once(&site.state(), &BTreeSet::new());
}

/// The cancel leaves no lock, no object and no lineage to know the state by.
#[test]
fn a_first_run_is_known_by_its_place_beside_the_state() {
    let site = Kind::S3LockFile.site("default");
    let (first, mut next) = (site.project(OpenTofu), site.project(OpenTofu));
    next.unset_env("TFBELAY_BLOCK_ON_LOSS");
    let stuck = first.stuck("last");
    first.write("main.tf", stuck.config());
    let mut job = first.belay("--store auto --grace 8", APPLY).spawn();
    stuck.wait_until_blocking(&mut job);
    job.signal(SIGTERM);
    job.wait_for_all().expect_code(143);

    next.write("main.tf", stuck.config());
    next.belay("--store auto", APPLY).run().expect_code(125).expect_told("blocked-by-loss").expect_said(LAST);
}

#[test]
fn a_pipelines_recover_passes_after_a_job_that_went_on_without_the_store() {
    let (site, world) = (Kind::S3LockFile.site("default"), World::new(OpenTofu, 1));
    let (project, elsewhere) = (site.project(OpenTofu), site.project(OpenTofu));
    site.front().set_rule(|request| {
        let is_for_the_store = request.target.contains("tfbelay") || request.parameter("delete").is_some();
        if is_for_the_store { Verdict::Refuse } else { Verdict::Pass }
    });
    project.write("main.tf", world.objects_config());
    project.belay("--store auto", APPLY).run().expect_code(0).expect_told("going-on-without-store");

    let in_ci = |project: &Project| project.recover("--store auto").env("CI", "true").run();
    in_ci(&project).expect_code(0).expect_told("store-not-searched");
    elsewhere.belay("", &elsewhere.init_args()).run();
    in_ci(&elsewhere).expect_code(123).expect_told("store-problem");
    project.recover("--store auto").run().expect_code(123).expect_told("store-problem");
}
