//! A person's own machine: Ctrl-C, and a closed window.

use super::text;
use crate::support::*;

fn interrupted(interrupt: fn(&mut Job)) {
    let project = Project::new(Engine::Terraform);
    let script = text("local/deploy.sh");
    project.write_executable("deploy.sh", &script);
    project.write("main.tf", text("local/main.tf"));
    // The script's comment shows each command, then a gap, then what it is for.
    let shown = script.lines().filter_map(|line| line.strip_prefix("#   ")?.split("  ").next());
    let [deploy, report] = shown.collect::<Vec<_>>()[..] else { panic!("not two commands") };
    let mut job = project.command(deploy).terminal(24, 100).spawn();
    job.wait_for_text("Executing:");

    interrupt(&mut job);

    assert_ne!(job.wait_for_all().expect_no_text("deployed").expect_no_text("Two interrupts").code, 0);
    let state = project.state("terraform.tfstate").addresses();
    assert_eq!(state.iter().filter(|address| address.contains("quick")).count(), 5);
    project.command(report).run().expect_text("stopped");
    project.command(deploy).env("TF_VAR_seconds", "0").run().expect_code(0).expect_text("deployed");
}
crate::cases!(interrupted: by_ctrl_c(|job| job.send("\x03")), by_closing_the_window(Job::hang_up));
