//! Kubernetes: tfbelay is PID 1. It gets TERM, and when it ends or is killed, so is everything else.

use std::fs;

use yaml_rust2::Yaml;

use super::{
    list,
    site::{NEW_CONTAINER, Site},
    string, strings, yaml,
};
use crate::support::*;

struct Pod {
    site: Site,
    spec: Yaml,
}

impl Pod {
    fn load() -> Self {
        let site = Site::remote();
        fs::create_dir(site.project.outside("data")).unwrap();
        fs::rename(site.project.outside("work"), site.project.outside("config")).unwrap();
        Self { site, spec: yaml("kubernetes/job.yml")["spec"]["template"]["spec"].clone() }
    }

    /// Each volume is the directory of its name, in place of a mount.
    fn container(&self, kind: &str) -> Launch {
        let (project, container) = (&self.site.project, &self.spec[kind][0]);
        let mounted = |text: &str| {
            list(&container["volumeMounts"]).iter().fold(text.to_owned(), |text, mount| {
                let volume = project.outside(string(&mount["name"]));
                text.replace(string(&mount["mountPath"]), volume.to_str().unwrap())
            })
        };
        let command = shell_words::join(strings(&container["command"]).into_iter().map(mounted));
        let directory = mounted(string(&container["workingDir"]));
        let mut launch = project.command(&format!("{NEW_CONTAINER} {command}")).dir(directory).reporting();
        for variable in list(&container["env"]) {
            launch = launch.env(string(&variable["name"]), string(&variable["value"]));
        }
        launch
    }

    fn run_until_hanging(&self) -> Option<Job> {
        self.site.run_until_hanging([self.container("initContainers"), self.container("containers")])
    }
}

#[test]
fn a_deleted_pod_lets_the_create_finish_and_the_next_pod_passes() {
    let pod = Pod::load();
    let mut job = pod.run_until_hanging().unwrap();

    let init = job.processes().into_iter().find(|process| process.parent == job.pid()).unwrap();
    init.signal(Signal::SIGTERM);
    job.wait_for_text("Interrupt received");
    pod.site.stuck.release();

    job.wait_for_all().expect_code(143);
    pod.site.assert_deployed();
    assert!(pod.run_until_hanging().is_none());
}

#[test]
fn a_state_in_the_config_map_never_replaces_the_one_on_the_volume() {
    let pod = Pod::load();
    let (old, newer) = (pod.site.project.outside("config"), pod.site.project.outside("data/module"));
    fs::create_dir(&newer).unwrap();
    fs::write(old.join("terraform.tfstate"), blocks::state("one", 1)).unwrap();
    fs::write(newer.join("terraform.tfstate"), blocks::state("one", 2)).unwrap();

    pod.container("containers").run().expect_code(1).expect_text("out of the ConfigMap");

    assert_eq!(fs::read_to_string(newer.join("terraform.tfstate")).unwrap(), blocks::state("one", 2));
}

#[test]
fn the_grace_is_inside_the_pods() {
    let spec = Pod::load().spec;
    let command = strings(&spec["containers"][0]["command"]);
    let grace = command.iter().find_map(|word| word.strip_prefix("--grace=")).unwrap();
    let pods = spec["terminationGracePeriodSeconds"].as_i64().unwrap();
    assert!(humantime::parse_duration(grace).unwrap().as_secs() < pods.try_into().unwrap());
}

#[test]
fn after_running_out_of_memory_the_next_pod_repairs_and_holds_back_until_the_run_is_dismissed() {
    let pod = Pod::load();
    let mut job = pod.run_until_hanging().unwrap();
    pod.site.backend.wait_for_known_lock(&pod.site.project, &mut job);

    job.kill_everything();
    let recovered = pod.container("initContainers").run().expect_code(123);

    pod.site.project.assert_nothing_lost(&pod.site.backend.state());
    assert_eq!(recovered.report().uncertain(), [pod.site.stuck.address()].into());

    let dismissing = pod.container("initContainers").env("TFBELAY_DISMISS", pod.site.id_of_apply());
    let dismissed = dismissing.run().expect_code(0);
    assert_eq!(pod.site.backend.lock(), None, "{dismissed}");
}
