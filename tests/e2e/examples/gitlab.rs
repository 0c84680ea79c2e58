//! GitLab: one script, three executors that stop it in three ways, and `after_script`.

use std::fs;
use std::time::{Duration, Instant, SystemTime};

use yaml_rust2::Yaml;

use super::site::{NEW_CONTAINER, Site};
use super::{strings, variables, yaml};
use crate::support::*;

fn load(project: &mut Project, example: &str) -> Yaml {
    let job = yaml(example)["apply"].clone();
    let limit = humantime::parse_duration(job["timeout"].as_str().unwrap()).unwrap();
    project.on_gitlab(SystemTime::now(), limit);
    for (name, value) in variables(&job["variables"]) {
        let checkout = project.outside("work");
        project.set_env(name, value.replace("${CI_PROJECT_DIR}", checkout.to_str().unwrap()));
    }
    job
}

/// The runner's shell and its subshell both trap TERM, and so pass it on to nobody.
fn stage(project: &Project, container: &str, lines: &Yaml) -> Launch {
    let lines = strings(lines).join("\n");
    let script =
        format!("trap 'exit 1' TERM\nset -eo pipefail\n(\ntrap 'exit 1' TERM\n{lines}\n) </dev/null\nexit 0");
    let (_, file) = tempfile::NamedTempFile::new_in(project.outside("tmp")).unwrap().keep().unwrap();
    fs::write(&file, script).unwrap();
    project.command(&format!("{container} bash {}", file.display())).reporting()
}

fn stop_the_group() -> CiStop {
    CiStop(vec![(0.0, Signal::SIGTERM, Target::Group), (600.0, Signal::SIGKILL, Target::Group)])
}

fn hanging() -> (Site, Yaml, Job) {
    let mut site = Site::remote();
    let pipeline = load(&mut site.project, "gitlab/gitlab-ci.yml");
    let job = site.run_until_hanging([stage(&site.project, "", &pipeline["script"])]).unwrap();
    (site, pipeline, job)
}

#[test]
fn the_shell_executor_signals_the_group_and_the_next_job_passes() {
    let (site, pipeline, mut job) = hanging();

    site.assert_came_down_whole(stop_the_group().replay(&mut job).in_time());
    stage(&site.project, "", &pipeline["after_script"]).run().expect_code(123);

    site.stuck.release();
    stage(&site.project, "", &pipeline["script"]).run().expect_code(0);
    stage(&site.project, "", &pipeline["after_script"]).run().expect_code(0);
    site.assert_deployed();
}

#[test]
fn the_docker_executor_signals_every_process_and_removes_the_container() {
    let (site, pipeline, mut job) = hanging();
    site.backend.wait_for_known_lock(&site.project, &mut job);

    let sweep_ends = Instant::now() + Duration::from_secs(10);
    job.terminate_one_by_one(|| sweep_ends.min(Instant::now() + Duration::from_secs(6)));
    job.kill_everything();
    let recovered = stage(&site.project, NEW_CONTAINER, &pipeline["after_script"]).run().expect_code(123);

    site.project.assert_accounted_for(&site.backend.state(), &recovered.report());
    assert_eq!(site.backend.lock(), None, "{recovered}");
}

#[test]
fn after_script_releases_the_lock_of_a_container_that_had_no_warning() {
    let (site, pipeline, mut job) = hanging();
    site.backend.wait_for_known_lock(&site.project, &mut job);

    job.kill_everything();
    let recovered = stage(&site.project, NEW_CONTAINER, &pipeline["after_script"]).run().expect_code(123);

    site.project.assert_accounted_for(&site.backend.state(), &recovered.report());
    assert_eq!(recovered.report().untracked().len(), 20, "{recovered}");
    assert_eq!(site.backend.lock(), None, "{recovered}");
}

/// `after_script` says `--assume-dead` of a run that is still stopping, in the same container.
#[test]
fn the_kubernetes_executor_starts_after_script_without_waiting() {
    let (site, pipeline, mut job) = hanging();
    let (shells, others): (Vec<_>, Vec<_>) = job.processes().into_iter().partition(|it| it.name == "bash");

    let children = others.iter().filter(|other| shells.iter().any(|shell| shell.pid == other.parent));
    children.for_each(|child| child.signal(Signal::SIGTERM));
    let recovered = stage(&site.project, "", &pipeline["after_script"]).run().expect_code(123);

    site.assert_came_down_whole(recovered);
    job.wait_for_all().expect_no_text("Two interrupts");
}

#[test]
fn terragrunt_stops_both_units_and_the_next_job_passes() {
    let mut project = Project::new(Engine::Terraform);
    let units = Units::new(&project);
    project.find_providers_offline();
    let pipeline = load(&mut project, "terragrunt/gitlab-ci.yml");
    let mut job = stage(&project, "", &pipeline["script"]).spawn();
    units.wait_until_blocking(&mut job);

    let stopped = stop_the_group().replay(&mut job).in_time();

    units.assert_came_down_whole(&project, &stopped.report());
    let recovered = stage(&project, "", &pipeline["after_script"]).run().expect_code(123);
    units.assert_came_down_whole(&project, &recovered.report());

    units.release();
    stage(&project, "", &pipeline["script"]).run().expect_code(0);
    stage(&project, "", &pipeline["after_script"]).run().expect_code(0);
}
