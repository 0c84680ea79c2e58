//! GitHub Actions: INT, TERM at 7.5 s and KILL at 10 s, to the step's first process alone.

use std::collections::BTreeMap;
use std::fs;

use yaml_rust2::Yaml;

use super::site::Site;
use super::{list, string, variables, yaml};
use crate::support::*;

struct Workflow {
    site: Site,
    job: Yaml,
    repository_variables: BTreeMap<&'static str, String>,
}

impl Workflow {
    fn load(example: &str) -> Self {
        let mut site = Site::remote();
        let job = yaml(example)["jobs"]["apply"].clone();
        let mut repository_variables = BTreeMap::new();
        if job["container"].is_badvalue() {
            let (url, sum) = site.publish_tfbelay();
            repository_variables.insert("${{ vars.TFBELAY_URL }}", url);
            repository_variables.insert("${{ vars.TFBELAY_SHA256 }}", sum);
        }
        site.project.on_github();
        for action in list(&job["steps"]).iter().filter_map(|step| step["uses"].as_str()) {
            match action.split('@').next().unwrap() {
                "actions/checkout" => {}
                "hashicorp/setup-terraform" => site.project.install_setup_action(),
                other => panic!("the replay does not know {other}"),
            }
        }
        Self { site, job, repository_variables }
    }

    fn launch(&self, step: &Yaml) -> Launch {
        let project = &self.site.project;
        let script = project.outside("tmp/step");
        fs::write(&script, string(&step["run"])).unwrap();
        let shell = step["shell"].as_str().unwrap_or("bash -e {0}");
        let added = fs::read_to_string(project.outside("github/path")).unwrap();
        let path: Vec<_> = added.lines().rev().chain([project.env("PATH").to_str().unwrap()]).collect();
        let launch = project.command(&shell.replace("{0}", script.to_str().unwrap()));
        variables(&self.job["env"]).chain(variables(&step["env"])).fold(
            launch.env("PATH", path.join(":")),
            |launch, (name, value)| {
                launch.env(name, self.repository_variables.get(value).map_or(value, String::as_str))
            },
        )
    }

    fn steps(&self, condition: Option<&str>) -> impl Iterator<Item = Launch> {
        let steps = list(&self.job["steps"]).iter().filter(|step| !step["run"].is_badvalue());
        steps.filter(move |step| step["if"].as_str() == condition).map(|step| self.launch(step))
    }

    fn run_until_hanging(&self) -> Option<Job> {
        self.site.run_until_hanging(self.steps(None))
    }

    fn always(&self) -> Job {
        self.steps(Some("always()")).next().expect("no always() step").reporting().spawn()
    }
}

fn deploys(example: &str) {
    let workflow = Workflow::load(example);
    workflow.site.stuck.release();
    assert!(workflow.run_until_hanging().is_none());
    workflow.always().wait().expect_code(0);
    workflow.site.assert_deployed();
}
crate::cases!(deploys: host("github/host.yml"), container("github/container.yml"));

#[test]
fn a_cancel_on_the_host_ends_inside_the_step() {
    let workflow = Workflow::load("github/host.yml");
    let mut apply = workflow.run_until_hanging().unwrap();

    let stopped = CiStop::github().replay(&mut apply).in_time().expect_code(130);

    workflow.site.assert_came_down_whole(stopped);
    apply.wait_for_all();
    workflow.always().wait().expect_code(123).expect_text(&workflow.site.stuck.address());
}

#[test]
fn a_long_grace_lets_a_create_finish_after_the_step_was_killed() {
    let workflow = Workflow::load("github/long-grace.yml");
    let mut apply = workflow.run_until_hanging().unwrap();

    assert!(CiStop::github().replay(&mut apply).needed_kill);
    let mut recover = workflow.always();
    recover.wait_for_text("tfbelay:");
    assert!(workflow.site.stuck.is_blocking(&apply), "the create was cut short\n{}", recover.output());
    workflow.site.stuck.release();

    recover.wait().expect_code(0);
    workflow.site.assert_deployed();
    apply.wait_for_all().expect_no_text("Two interrupts");
}

/// The runner signals its `docker exec` client, and nothing reaches the step.
#[test]
fn in_a_container_job_the_always_step_stops_the_run() {
    let workflow = Workflow::load("github/container.yml");
    let mut apply = workflow.run_until_hanging().unwrap();

    let recovered = workflow.always().wait().expect_code(123);

    workflow.site.assert_came_down_whole(recovered);
    assert_ne!(apply.wait_for_all().expect_no_text("Two interrupts").code, 0);
}
