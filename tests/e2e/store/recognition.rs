//! A stored run counts for its own state, and for no other.

use super::*;
use crate::support::Engine::*;

#[test]
fn a_state_is_not_migrated_away_from_the_stored_run_that_blocks_it() {
    let (world, elsewhere) = (World::new(OpenTofu, 1), Backend::start());
    world.lose(world.machine());
    let mut next = world.machine();
    next.unset_env("TFBELAY_BLOCK_ON_LOSS");
    let migrate = format!("{} -migrate-state -force-copy", next.init_args());
    let use_backend = |machine: &Machine, backend: &Backend| {
        machine.write("main.tf", format!("{}\n{}\n", world.objects_config(), backend.config()));
    };
    let mut fresh = world.machine();
    fresh.unset_env("TFBELAY_BLOCK_ON_LOSS");
    next.recover("").run().expect_code(123);
    assert_eq!(world.backend.lock(), None);

    for machine in [&next, &fresh] {
        use_backend(machine, &elsewhere);
        machine.belay("", &migrate).run().expect_code(125);
        assert_eq!(elsewhere.raw_state(), None);
    }

    use_backend(&fresh, &world.backend);
    fresh.recover("--dismiss").run().expect_code(0);
    use_backend(&fresh, &elsewhere);
    fresh.belay("", &migrate).run().expect_code(0);
    world.assert_each_made_once(&elsewhere.state(), &BTreeSet::new());
}

/// Two projects have the same backend address, which leads to another server for each.
#[test]
fn a_pipelines_recover_repairs_only_a_run_that_it_recognises() {
    let world = World::new(OpenTofu, 2);
    world.lose(world.machine());
    let (lock, next) = (world.backend.lock(), world.machine());
    world.backend.set_lock(None);
    next.recover("").env("CI", "true").run().expect_code(123).expect_told("store-problem");
    assert_eq!(world.backend.count("POST"), 0);

    world.backend.set_lock(lock);
    let recovered = next.recover("").env("CI", "true").run().expect_code(123);
    assert_only_the_last_create_is_uncertain(&recovered.report());
    world.assert_repaired();
}

#[test]
fn an_apply_repairs_a_stored_run_only_into_a_local_state_of_the_same_lineage() {
    let world = World::new(OpenTofu, 3);
    let lost = world.machine_with_local_state();
    lost.bare("apply -auto-approve -target=local_file.f[0]").run().expect_code(0);
    let state = lost.read("terraform.tfstate");
    world.start(&lost, "").0.kill_everything();
    drop(lost);
    world.let_leases_run_out();

    let other = world.machine_with_local_state();
    let lineage = State::parse(&state).0["lineage"].as_str().unwrap().to_owned();
    other.write("terraform.tfstate", state.replace(&lineage, "another-project"));
    other
        .belay("", "apply -auto-approve -refresh-only")
        .run()
        .expect_code(0)
        .expect_told("stored-local-state-left");
    assert_eq!(other.state("terraform.tfstate").addresses().len(), 1);

    let next = world.machine_with_local_state();
    next.write("terraform.tfstate", state);
    next.belay("", APPLY).run().expect_code(0);
    world.assert_each_made_once(&next.state("terraform.tfstate"), &BTreeSet::new());
}

#[test]
fn a_pipelines_recover_restores_a_local_state_only_in_the_runs_own_directory_and_configuration() {
    let world = World::new(OpenTofu, 2);
    let machine = world.machine_with_local_state();
    world.start(&machine, "").0.kill_everything();
    world.let_leases_run_out();
    // The next job has a fresh checkout at the same path.
    fs::remove_dir_all(machine.run_dir()).unwrap();
    for name in ["terraform.tfstate", ".terraform.tfstate.lock.info"] {
        fs::remove_file(machine.path(name)).unwrap();
    }
    let recover = |directory| machine.recover("").dir(directory).env("CI", "true").run().expect_code(123);

    machine.command("cp -a . ../staging").run().expect_code(0);
    machine.write("another.tf", r#"resource "terraform_data" "another" {}"#);
    for directory in ["../staging", "."] {
        recover(directory).expect_told("store-problem");
        assert!(!machine.path(directory).join("terraform.tfstate").exists());
    }

    fs::remove_file(machine.path("another.tf")).unwrap();
    assert_only_the_last_create_is_uncertain(&recover(".").report());
    world.assert_each_made_once(&machine.state("terraform.tfstate"), &BTreeSet::new());
}
