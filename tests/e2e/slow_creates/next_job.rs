//! A protected database, a table that may not be destroyed, a gateway and an instance are stopped in
//! mid-create. The next job keeps them all, with no person.

use tempfile::TempDir;

use super::{PASSWORD, World, assert_password_is_nowhere_under, example, receipts_under, tainted_in};
use crate::{
    cases,
    support::{CiStop, Engine},
};

const TYPES: [&str; 4] = ["aws_db_instance", "aws_dynamodb_table", "aws_instance", "aws_nat_gateway"];
const CREATES: [&str; 4] = ["CreateDBInstance", "CreateNatGateway", "CreateTable", "RunInstances"];
/// A database has no endpoint until it is ready, and this fails on a null one.
const NEEDS_THE_DATABASE: &str =
    r#"output "url" { value = "postgres://${aws_db_instance.it.endpoint}/app" }"#;

#[derive(Clone, Copy, PartialEq)]
enum Stop {
    Cancel,
    KillEverything,
    MachineVanishes,
}

#[derive(Clone, Copy, PartialEq)]
enum Objects {
    Ready,
    StillBeingMade,
}

fn keeps_them(engine: Engine, stop: Stop, objects: Objects) {
    let world = World::new(engine, TYPES.map(example).concat() + NEEDS_THE_DATABASE);
    let store = TempDir::new().unwrap();
    let options = match stop {
        Stop::MachineVanishes => format!("--store file://{}", store.path().display()),
        _ => String::new(),
    };
    let mut machine = world.machine();
    // This level would hide the cloud's replies from the relay.
    machine.set_env("TF_LOG_PROVIDER_AWS", "info");
    // Only the machine that is lost has a short lease, which a busy one could let lapse.
    machine.set_env("TFBELAY_LEASE", "10s");
    let mut job = world.start(&machine, &options, TYPES.len());
    assert_password_is_nowhere_under(&machine.run_dir());
    match stop {
        Stop::Cancel => {
            let stopped = CiStop::github().replay(&mut job);
            job.kill_everything();
            let finished = stopped.finished.expect_no_text(PASSWORD);
            // On a busy machine the kill can come before any report.
            if !stopped.needed_kill {
                finished.expect_not_told("nothing-lost");
            }
        }
        Stop::KillEverything => drop(job.kill_everything()),
        Stop::MachineVanishes => {
            job.wait_for("the stored receipts", |_| receipts_under(store.path()) >= TYPES.len());
            job.kill_everything();
            assert_password_is_nowhere_under(store.path());
            machine = world.machine();
        }
    }

    world.cloud.answer_again(objects == Objects::StillBeingMade);
    let mut plan = machine.belay(&options, "plan -out=plan").spawn();
    if objects == Objects::StillBeingMade {
        plan.wait_for_text("waiting for the cloud");
        assert_eq!(tainted_in(&world.backend.state()).len(), TYPES.len());
        world.cloud.answer_again(false);
    }
    plan.wait().expect_code(0).expect_told("kept").expect_not_told("not-kept").expect_no_text(PASSWORD);
    machine.belay(&options, "apply plan").run().expect_code(0);

    let mut changes = world.cloud.changes();
    changes.retain(|change| {
        ["Create", "Run", "Delete", "Terminate"].iter().any(|verb| change.starts_with(verb))
    });
    assert_eq!(changes, CREATES);
    assert_eq!(world.backend.state().ids()["aws_db_instance.it"], world.cloud.database_id("database"));
    machine.belay(&options, "plan -detailed-exitcode").run().expect_code(0).expect_silence();
    assert!(crate::support::Project::files_under(store.path()).is_empty());
}

// `every_type` has Terraform keep objects that are ready after a kill.
cases!(keeps_them:
    terraform_after_a_cancel(Engine::Terraform, Stop::Cancel, Objects::StillBeingMade),
    opentofu_after_a_kill(Engine::OpenTofu, Stop::KillEverything, Objects::StillBeingMade),
    opentofu_on_another_machine(Engine::OpenTofu, Stop::MachineVanishes, Objects::Ready),
);
