//! What a run puts into the store, and what it leaves there.

use super::*;
use crate::support::Engine::*;

/// The run without a key shows that the search would find the secret.
#[test]
fn with_a_key_no_secret_is_stored_in_the_clear_and_a_clean_run_leaves_nothing() {
    for key in ["", KEY] {
        let world = World::new(Terraform, 3);
        let finished = world.machine().belay("", APPLY).env("TFBELAY_KEY", key).run().expect_code(0);
        assert_eq!(finished.lines_of_news(), 0, "{finished}");
        assert_eq!(world.bucket.names(), [""; 0]);

        let written = std::mem::take(&mut world.bucket.contents().written);
        assert!(written.len() > 2);
        for text in ["hunter2", "local_file"] {
            let is_stored = written.iter().any(|(_, bytes)| String::from_utf8_lossy(bytes).contains(text));
            assert_eq!(is_stored, key.is_empty(), "{text}");
        }
    }
}

#[test]
fn an_apply_with_no_changes_uploads_little_and_needs_only_its_lock_freed_if_it_is_lost() {
    let world = World::new(OpenTofu, 100);
    let machine = world.machine();
    machine.bare(APPLY).run().expect_code(0);
    machine.belay("", APPLY).run().expect_code(0);
    let uploaded: usize = world.bucket.contents().written.iter().map(|(_, bytes)| bytes.len()).sum();
    let state = world.backend.raw_state().unwrap();
    assert!(uploaded < state.len() / 10, "{uploaded} bytes for a state of {}", state.len());

    // It waits at its prompt, with the lock.
    machine.write("more.tf", machine.files("more", 1));
    let mut job = machine.belay("", "apply").spawn();
    job.wait_for("the lock's ID in the store", |_| {
        world.backend.lock_id().is_some_and(|id| world.bucket.holds(&id))
    });
    job.kill_everything();
    world.let_leases_run_out();
    world.machine().recover("").run().expect_code(0);
    assert_eq!(
        (world.backend.lock(), world.backend.raw_state(), world.bucket.names()),
        (None, Some(state), vec![])
    );
}

#[test]
fn a_directory_is_private_while_in_use_and_empty_afterwards() {
    use std::os::unix::fs::PermissionsExt;
    let world = World::new(OpenTofu, 1);
    let machine = world.machine();
    let store = machine.outside("objects");
    let (mut job, stuck) = world.start(&machine, &format!("--store file://{}", store.display()));
    let state_folder = fs::read_dir(&store).unwrap().next().unwrap().unwrap();
    assert_eq!(state_folder.metadata().unwrap().permissions().mode() & 0o777, 0o700);
    stuck.release();
    job.wait_for_all().expect_code(0);
    assert_eq!(fs::read_dir(&store).unwrap().count(), 0);
}

#[test]
fn the_bytes_stored_grow_in_step_with_the_objects() {
    let [few, many] = [50, 200].map(|count| {
        let world = World::new(OpenTofu, count);
        world.machine().belay("", APPLY).run().expect_code(0);
        let contents = world.bucket.contents();
        contents.written.iter().map(|(_, bytes)| bytes.len()).sum::<usize>()
    });
    assert!(many > 2 * few && many < 5 * few, "{few} bytes for 50 objects, and {many} for 200");
}
