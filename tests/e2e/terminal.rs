//! A person at a terminal: prompts, Ctrl-C, Ctrl-Z and the window's size.

use crate::support::{Engine::*, Storage::*, *};

const CTRL_C: &str = "\x03";
const CTRL_Z: &str = "\x1a";
const PROMPT: &str = "ready> ";

/// An interactive shell, with job control.
fn shell(project: &Project) -> Job {
    let mut shell = project.command("bash --norc --noediting -i").env("PS1", PROMPT).terminal(24, 80).spawn();
    shell.wait_for_text(PROMPT);
    shell
}

/// Types at the shell, and waits for its next prompt.
#[track_caller]
fn enter(shell: &mut Job, keys: &str) {
    let prompts = shell.output().matches(PROMPT).count();
    shell.send(keys);
    shell.wait_for_count(PROMPT, prompts + 1);
}

fn the_approval_prompt_works(engine: Engine, size: u16) {
    let project = Project::with_files(engine, 1);
    let mut job = project.belay("", "apply").terminal(size, size).spawn();
    job.wait_for_text("Enter a value");
    // The terminal's own line editing works: this types "yes".
    job.send("yex\x7fs\r");
    let finished = job.wait_for_all().expect_code(0).expect_silence();
    assert_eq!(finished.stdout.matches("yex").count(), 1, "{finished}");
    assert_eq!(project.objects().len(), 1);
}
crate::cases!(the_approval_prompt_works:
    for_a_person(Terraform, 80), for_a_person_on_0_11(Terraform0_11, 80), on_a_ci_system_s_terminal(OpenTofu, 500));

#[test]
fn the_screen_shows_what_it_shows_bare_at_any_width() {
    let project = Project::new(Terraform);
    project.write("main.tf", blocks::FIRST);
    let screen = |launch: Launch, columns| {
        without_slow_calls(&launch.terminal(24, columns).spawn().wait().expect_code(0).stdout)
    };
    let [narrow, wide] = [50, 160].map(|columns| screen(project.bare("plan"), columns));
    assert_ne!(narrow, wide);
    assert_eq!(screen(project.belay("", "plan"), 50), narrow);
    assert_eq!(screen(project.belay("", "plan"), 160), wide);
}

#[test]
fn redirected_streams_stay_apart_and_get_no_carriage_returns() {
    let project = Project::new(Terraform);
    project.write("main.tf", blocks::FIRST);
    let mut shell = shell(&project);
    for (name, prefix) in [("bare", ""), ("supervised", "tfbelay")] {
        enter(&mut shell, &format!("{prefix} terraform plan | cat > {name}.out\r"));
        enter(&mut shell, &format!("{prefix} terraform plan -var a=b 2> {name}.err\r"));
    }
    assert!(project.read("bare.out").contains("1 to add") && project.read("bare.err").contains("Error"));
    let read = |name| without_slow_calls(&project.read(name));
    assert_eq!(read("supervised.out"), read("bare.out"));
    assert_eq!(read("supervised.err"), read("bare.err"));
}

#[test]
fn a_provisioner_can_ask_on_dev_tty_without_echo_and_sees_a_resize() {
    let project = Project::new(Terraform);
    let script = r#"exec < /dev/tty; stty -echo; printf 'PIN%s' '? ' > /dev/tty; read pin; stty echo; echo "$pin" > pin
                    until [ "$(stty size)" = '33 111' ]; do sleep 0.05; done"#;
    project.write("main.tf", blocks::script("ask", script));
    let mut job = project.belay("", "apply -auto-approve").terminal(24, 80).spawn();
    job.wait_for_text("PIN? ");
    job.send("open sesame\r");
    job.resize(33, 111);
    job.wait_for_all().expect_code(0).expect_no_text("sesame");
    assert_eq!(project.read("pin"), "open sesame\n");
    project.assert_no_run_file_has("", "sesame");
}

#[test]
fn ctrl_c_at_the_prompt_ends_the_run_and_gives_the_terminal_back() {
    let project = Project::with_files(Terraform, 1);
    let mut shell = shell(&project);
    enter(&mut shell, "stty -g > before\r");
    shell.send("tfbelay terraform apply\r");
    shell.wait_for_text("Enter a value");
    enter(&mut shell, CTRL_C);
    enter(&mut shell, "echo $? > code; stty -g > after\r");
    assert_eq!(project.read("code"), "130\n");
    assert_eq!(project.read("after"), project.read("before"));
    assert!(!shell.output().contains("Two interrupts") && project.objects().is_empty());
}

#[test]
fn the_first_ctrl_c_waits_for_as_long_as_the_engine_needs() {
    let stack = Stack::new(OpenTofu, Local, 3);
    let mut job = stack.start_with(stack.belay("", "apply -auto-approve").terminal(24, 80));
    job.send(CTRL_C);
    job.wait_for_text("Interrupt received");
    // The engine's own clock shows that the grace period of a CI job has gone by.
    job.wait_for_text("stuck: Still creating");
    stack.stuck.release();
    job.wait_for_all().expect_code(130);
    assert!(stack.saved_state().addresses().contains(&stack.stuck.address()));
}

#[test]
fn the_second_ctrl_c_kills_the_providers_and_loses_nothing() {
    let stack = Stack::new(Terraform, Http, 5);
    let mut job = stack.start_with(stack.belay("--no-journal", "apply -auto-approve").terminal(24, 80));
    job.send(CTRL_C);
    job.wait_for_text("Interrupt received");
    job.wait_for_text("Ctrl-C");
    job.send(CTRL_C);
    let report = job.wait_for_all().expect_code(130).expect_no_text("Two interrupts").report();
    stack.assert_whole();
    assert_eq!(report.uncertain(), [stack.stuck.address()].into());
}

#[test]
fn the_third_ctrl_c_kills_the_engine() {
    let project = Project::new(Terraform);
    project.write("terraform.tfstate", blocks::state("one", 3));
    project.fake_engine("trap '' INT; : > terraform.tfstate; echo started; while :; do sleep 1; done");
    let mut job = project.belay("", "apply").terminal(24, 80).spawn();
    job.wait_for_text("started");
    for presses in 1..=2 {
        job.send(CTRL_C);
        job.wait_for_count("Ctrl-C", presses);
    }
    job.send(CTRL_C);
    job.wait_for_all().expect_code(130);
    assert_eq!(project.state("terraform.tfstate").addresses().len(), 1);
}

#[test]
fn ctrl_z_suspends_the_engine_and_fg_resumes_it() {
    let project = Project::with_files(Terraform, 1);
    let mut shell = shell(&project);
    shell.send("tfbelay terraform apply\r");
    shell.wait_for_text("Enter a value");
    let engine_is_suspended = |job: &Job| job.processes().iter().any(|it| it.is_engine() && it.suspended);
    for _ in 0..2 {
        enter(&mut shell, CTRL_Z);
        shell.wait_for("a suspended engine", engine_is_suspended);
        enter(&mut shell, "echo typed >> at-the-shell\r");
        shell.send("fg\r");
        shell.wait_for("a running engine", |job| !engine_is_suspended(job));
    }
    enter(&mut shell, "yes\r");
    assert_eq!(project.read("at-the-shell"), "typed\ntyped\n");
    assert_eq!(project.objects().len(), 1, "{}", shell.output());
}

#[test]
fn a_run_sent_to_the_background_finishes_there() {
    let stack = Stack::new(Terraform, Local, 1);
    let mut shell = shell(&stack);
    shell.send("tfbelay terraform apply -auto-approve\r");
    stack.stuck.wait_until_blocking(&mut shell);
    enter(&mut shell, CTRL_Z);
    enter(&mut shell, "bg\r");
    stack.stuck.release();
    enter(&mut shell, "wait %1; echo $? > code\r");
    assert_eq!(stack.read("code"), "0\n", "{}", shell.output());
}

#[test]
fn a_run_started_in_the_background_leaves_the_terminal_alone() {
    let project = Project::with_files(Terraform, 1);
    let mut shell = shell(&project);
    enter(&mut shell, "tfbelay terraform apply -auto-approve & wait $!; echo $? > code\r");
    assert_eq!(project.read("code"), "0\n", "{}", shell.output());
}

/// A pager reads its keys from the same terminal.
#[test]
fn a_pager_after_the_run_keeps_its_keyboard() {
    let stack = Stack::new(Terraform, Local, 1);
    let mut shell = shell(&stack);
    shell.send("tfbelay terraform apply -auto-approve | { read key < /dev/tty; echo $key > key; cat; }\r");
    stack.stuck.wait_until_blocking(&mut shell);
    shell.send("q\r");
    shell.wait_for("the key", |_| stack.path("key").metadata().is_ok_and(|file| file.len() > 0));
    assert_eq!(stack.read("key"), "q\n");
}

fn a_terminal_in_ci_is_not_a_person(size: u16, variable: &str) {
    let stack = Stack::new(Terraform, Local, 3);
    let launch = stack.belay("", "apply -auto-approve").env(variable, "true").terminal(size, size);
    let mut job = stack.start_with(launch);
    CiStop::github().replay(&mut job).in_time().expect_code(130);
    stack.assert_whole();
}
crate::cases!(a_terminal_in_ci_is_not_a_person: by_its_size(500, "UNRELATED"), by_the_environment(80, "CI"));
