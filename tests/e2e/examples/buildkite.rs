//! Buildkite: `bash -e -c` on a terminal. TERM to the group, and KILL when the agent's grace period ends.

use super::{site::Site, string, yaml};
use crate::support::*;

fn a_cancel_ends_inside_the_grace_period(variable: &str, value: &str, seconds: f64) {
    let mut site = Site::remote();
    let step = &yaml("buildkite/pipeline.yml")["steps"][0];
    site.project.set_env("BUILDKITE", "true");
    site.project.set_env("BUILDKITE_TIMEOUT", step["timeout_in_minutes"].as_i64().unwrap().to_string());
    site.project.set_env(variable, value);
    let shell = shell_words::join(["bash", "-e", "-c", string(&step["command"])]);
    let mut job = site.run_until_hanging([site.project.command(&shell).terminal(100, 160)]).unwrap();

    let stop = CiStop(vec![(0.0, Signal::SIGTERM, Target::Group), (seconds, Signal::SIGKILL, Target::Group)]);

    site.assert_came_down_whole(stop.replay(&mut job).in_time().expect_code(143).expect_text("deadline"));
    job.wait_for_all();
}
crate::cases!(a_cancel_ends_inside_the_grace_period:
    agent_3("BUILDKITE_SIGNAL_GRACE_PERIOD_SECONDS", "9", 9.0),
    agent_4("BUILDKITE_CANCEL_SIGNAL_TIMEOUT", "10s", 10.0),
);
