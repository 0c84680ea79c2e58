//! Azure Pipelines: the Bash task passes one signal to its own shell, and is killed after ten seconds.

use std::fs;

use super::{list, site::Site, string, yaml};
use crate::support::*;

/// Which signal the task passes on depends on its version.
fn a_cancel_ends_inside_the_step(signal: Signal) {
    let mut site = Site::remote();
    let (url, sum) = site.publish_tfbelay();
    site.project.set_env("TF_BUILD", "True");
    site.project.set_env("AGENT_TEMPDIRECTORY", site.project.outside("tmp"));
    site.project.set_env("TFBELAY_URL", url);
    site.project.set_env("TFBELAY_SHA256", sum);
    let pipeline = yaml("azure/azure-pipelines.yml");
    let [install, apply, recover] = list(&pipeline["jobs"][0]["steps"]) else { panic!("not three steps") };
    assert_eq!(string(&recover["condition"]), "always()");
    let launch = |project: &Project, step: &yaml_rust2::Yaml| {
        fs::write(project.outside("tmp/step.sh"), string(&step["bash"])).unwrap();
        project.command("bash --noprofile --norc ../tmp/step.sh")
    };

    let installed = launch(&site.project, install).run().expect_code(0).stdout;
    let directory = installed.lines().find_map(|line| line.strip_prefix("##vso[task.prependpath]"));
    site.project.prepend_path(directory.unwrap());
    let mut job = site.run_until_hanging([launch(&site.project, apply)]).unwrap();
    let stop = CiStop(vec![(0.0, signal, Target::Entry), (10.0, Signal::SIGKILL, Target::Entry)]);

    site.assert_came_down_whole(stop.replay(&mut job).in_time().expect_code(128 + signal as i32));
    launch(&site.project, recover).run().expect_code(123).expect_text(&site.stuck.address());
}
crate::cases!(a_cancel_ends_inside_the_step: int(Signal::SIGINT), term(Signal::SIGTERM));
