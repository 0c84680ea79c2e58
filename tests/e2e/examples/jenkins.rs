//! Jenkins: TERM to every process, children first, with five seconds of waiting in all and no KILL.

use std::{
    fs,
    time::{Duration, Instant},
};

use super::{site::Site, text};
use crate::support::*;

/// Each `sh '...'` step, started as Jenkins does: with INT and HUP ignored.
fn steps(project: &Project, section: &str) -> Vec<Launch> {
    let scripts = section.lines().filter_map(|line| line.trim().strip_prefix("sh '")?.strip_suffix('\''));
    let launch = |script| {
        let (_, file) = tempfile::NamedTempFile::new_in(project.outside("tmp")).unwrap().keep().unwrap();
        fs::write(&file, script).unwrap();
        project.shell(&format!("trap '' INT HUP; exec sh -xe {}", file.display())).merged()
    };
    scripts.map(launch).collect()
}

/// Each process that has the step's cookie starts a walk of its own, so one can be signalled again.
fn abort(job: &Job) {
    let deadline = Instant::now() + Duration::from_secs(5);
    for _walk in 0..2 {
        job.terminate_one_by_one(|| deadline);
    }
}

#[test]
fn an_abort_loses_nothing_silently_and_the_next_build_passes() {
    let mut site = Site::remote();
    site.project.set_env("JENKINS_URL", "http://127.0.0.1/");
    let jenkinsfile = text("jenkins/Jenkinsfile");
    let (stages, post) = jenkinsfile.split_once("post {").unwrap();
    let always = |site: &Site| steps(&site.project, post).remove(0).reporting().run();
    let mut job = site.run_until_hanging(steps(&site.project, stages)).unwrap();
    site.backend.wait_for_known_lock(&site.project, &mut job);

    abort(&job);
    let report = always(&site).expect_code(123).report();

    site.project.assert_accounted_for(&site.backend.state(), &report);
    assert!(report.uncertain().contains(&site.stuck.address()), "{report}");
    job.wait_for_all();

    let run = site.id_of_apply();
    site.project.set_env("TFBELAY_DISMISS", run);
    site.stuck.release();
    assert!(site.run_until_hanging(steps(&site.project, stages)).is_none());
    always(&site).expect_code(0);
    site.assert_deployed();
}
