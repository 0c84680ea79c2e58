//! The example workflow under `act`, a real runner. The other actions that it uses are stand-ins.

use std::fs;

use super::{
    prepare_machine,
    release::{REPOSITORY, Release},
    repository, supervised_commands,
};
use crate::{
    examples::site::{LEASE, Site},
    support::*,
};

/// Each stand-in's name, its `outputs:`, and its one step.
const STAND_INS: [(&str, &str, &str); 4] = [
    (
        "hashicorp/setup-terraform@v4",
        "{}",
        r#"echo "$SANDBOX/setup-action" >>"$GITHUB_PATH"; echo "TERRAFORM_CLI_PATH=$SANDBOX/setup-action" >>"$GITHUB_ENV""#,
    ),
    // The real one gives a date as JSON, with quotes.
    (
        "aws-actions/configure-aws-credentials@v6",
        r#"{aws-expiration: {value: "${{ steps.only.outputs.time }}"}}"#,
        r#"date -u -d '1 hour' +'time="%FT%T.000Z"' >>"$GITHUB_OUTPUT""#,
    ),
    ("actions/upload-artifact@v6", "{}", r#"cp tfplan "$SANDBOX/artifact""#),
    ("actions/download-artifact@v7", "{}", r#"cp "$SANDBOX/artifact" tfplan"#),
];

/// With these, act runs steps on this machine and asks no server for anything.
const OFFLINE: &str = "-P ubuntu-latest=-self-hosted --action-offline-mode --pull=false --no-cache-server \
    --cache-server-addr 127.0.0.1 --artifact-server-addr 127.0.0.1 --container-daemon-socket -";

struct Workflow {
    site: Site,
    release: Release,
    /// act's options that put directories in the place of remote actions.
    actions: Vec<String>,
}

impl Workflow {
    fn new() -> Self {
        let mut site = Site::remote();
        let path = site.project.env("PATH").to_owned();
        site.project.install_setup_action();
        site.project.set_env("PATH", path);
        site.project.set_env("TERRAFORM_CLI_PATH", "");
        prepare_machine(&mut site.project);
        let project = &site.project;

        let example = fs::read_to_string(repository("ci-examples/github/terraform.yml")).unwrap();
        let workflow = example.replace("store: auto", &format!("store: {}", site.store_url()));
        project.write(".github/workflows/terraform.yml", workflow);
        let commit =
            "git init -q && git add . && git -c user.name=test -c user.email=test@localhost commit -qm test";
        project.shell(commit).run().expect_code(0);

        let own = format!("{REPOSITORY}@v{}", env!("CARGO_PKG_VERSION"));
        let copy = r#"mkdir -p "../actions/$OWN" && cd "$FROM" && cp -r action action.yml Cargo.toml "$OLDPWD/../actions/$OWN""#;
        project.shell(copy).env("OWN", &own).env("FROM", repository("")).run().expect_code(0);
        let mut names = vec![own];
        for (name, outputs, script) in STAND_INS {
            let step = serde_json::json!({"id": "only", "shell": "bash", "run": script});
            let manifest = format!("outputs: {outputs}\nruns: {{using: composite, steps: [{step}]}}\n");
            project.write(&format!("../actions/{name}/action.yml"), manifest);
            names.push(name.to_owned());
        }
        let option =
            |name| format!("--local-repository {name}={}/{name}", project.outside("actions").display());
        let actions = names.into_iter().map(option).collect();

        let release = Release::publish(project, TFBELAY.as_ref(), env!("CARGO_PKG_VERSION"), 0);
        Self { site, release, actions }
    }

    fn act(&self, event: &str) -> Launch {
        let project = &self.site.project;
        let line = format!(
            "'{}' {event} {OFFLINE} {} --env GITHUB_SERVER_URL={}",
            cached("tools/act/bin/act").display(),
            self.actions.join(" "),
            self.release.server_url(),
        );
        let no_docker = format!("unix://{}", project.outside("no-docker").display());
        let launch = project.command(&line).env("SANDBOX", project.outside(""));
        let launch = launch.env("TFBELAY_LEASE", LEASE);
        launch.env("ACT_DISABLE_VERSION_CHECK", "1").env("DOCKER_HOST", no_docker).reporting()
    }

    /// Runs both jobs until the apply is inside the create that hangs.
    fn hanging(&self) -> Job {
        let mut act = self.act("push").spawn();
        self.site.stuck.wait_until_blocking(&mut act);
        self.site.backend.wait_for_known_lock(&self.site.project, &mut act);
        act
    }
}

#[test]
fn a_clean_plan_and_apply() {
    let workflow = Workflow::new();
    workflow.site.stuck.release();

    let finished = workflow.act("push").run().expect_code(0);

    workflow.site.assert_deployed();
    assert_eq!(supervised_commands(&workflow.site.project), ["init", "plan", "init", "apply"]);
    finished.expect_text("the AWS credentials expire").expect_no_text("### tfbelay");
}

/// act kills the step's shell at once, and sends its group HUP.
#[test]
fn a_cancel_lets_the_create_finish() {
    let workflow = Workflow::new();
    let mut act = workflow.hanging();

    act.signal(Signal::SIGINT);
    act.wait_for_text("waiting for it");
    workflow.site.stuck.release();

    act.wait_for_all().expect_text("Refresh the credentials");
    workflow.site.assert_deployed();
}

#[test]
fn the_post_step_repairs_a_step_whose_every_process_was_killed() {
    let workflow = Workflow::new();
    let mut act = workflow.hanging();

    let mut step = act.processes();
    step.retain(|process| process.pid != act.pid());
    step.iter().for_each(|process| process.signal(Signal::SIGSTOP));
    step.iter().rev().for_each(|process| process.signal(Signal::SIGKILL));
    let finished = act.wait_for_all().expect_code(1);

    assert_eq!(finished.output().matches("### tfbelay").count(), 1, "{finished}");
    workflow.site.assert_came_down_whole(finished);
}

#[test]
fn a_job_on_another_machine_repairs_one_whose_runner_was_lost() {
    let workflow = Workflow::new();
    let site = &workflow.site;
    workflow.hanging().kill_everything();
    assert!(site.backend.lock().is_some() && site.project.lost(&site.backend.state()).len() == 20);
    let rerun = format!("workflow_dispatch --input dismiss={}", site.id_of_apply());

    for directory in ["home", "state", "tmp"].map(|name| site.project.outside(name)) {
        fs::remove_dir_all(&directory).unwrap();
        fs::create_dir(&directory).unwrap();
    }
    site.stuck.release();
    let finished = workflow.act(&rerun).run().expect_code(0);

    finished.expect_text("1 added, 0 changed, 0 destroyed");
    site.assert_deployed();
}
