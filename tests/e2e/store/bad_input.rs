//! A store that cannot be used, and stored runs that cannot be read.

use super::*;
use crate::support::Engine::*;

#[test]
fn a_wrong_url_or_a_missing_permission_is_refused_before_anything_changes() {
    let world = World::new(OpenTofu, 1);
    let machine = world.machine();
    let refused = |options: &str, phrase: &str| {
        let requests = world.backend.count("LOCK");
        machine.belay(options, APPLY).run().expect_code(125).expect_said(phrase);
        assert!(world.objects().is_empty());
        assert_eq!((world.bucket.names(), world.backend.count("LOCK")), (vec![], requests), "{phrase}");
    };
    refused("--store https://bucket", "unknown scheme");
    refused(&format!("--store file://{}", machine.outside("not/mounted").display()), "does not exist");
    refused(&format!("--store gs://other?endpoint=http://{}", machine.front.address()), "NoSuchBucket");

    type NeedsIt = fn(&Request) -> bool;
    let kinds: [(&str, NeedsIt); 4] = [
        ("storage.objects.list", |request| request.parameter("list-type").is_some()),
        ("storage.objects.create", |request| request.method == "PUT"),
        ("storage.objects.get", |request| request.method == "HEAD"),
        ("storage.objects.delete", |request| request.method == "DELETE"),
    ];
    for (permission, needs_it) in kinds {
        machine
            .front
            .set_rule(move |request| if needs_it(request) { Verdict::Refuse } else { Verdict::Pass });
        refused("", permission);
    }

    machine.front.pass_everything();
    world.bucket.contents().ignores_conditions = true;
    refused("", "cannot hold a lease");
}

#[test]
fn a_run_that_cannot_be_read_gets_a_clear_error_and_is_kept() {
    let world = World::new(OpenTofu, 3);
    let mut lost = world.machine();
    lost.set_env("TFBELAY_KEY", KEY);
    world.lose(lost);
    let mut next = world.machine();
    next.set_env("TFBELAY_KEY", KEY);

    let whole = world.bucket.contents().objects.clone();
    let (name, (bytes, written)) = whole.iter().nth(1).unwrap();
    let refused = |key: &str, phrase: &str| {
        let stored = world.bucket.contents().objects.clone();
        next.belay("", APPLY).env("TFBELAY_KEY", key).run().expect_code(125).expect_said(phrase);
        assert!(world.bucket.contents().objects == stored, "{phrase}: the store has changed");
        assert!(world.backend.lock().is_some() && world.backend.count("POST") == 0);
        world.bucket.contents().objects = whole.clone();
    };
    let store = |name: &str, bytes: &[u8]| {
        world.bucket.contents().objects.insert(name.into(), (bytes.into(), *written))
    };

    refused("", "Set TFBELAY_KEY");
    next.recover("--dismiss").without_env("TFBELAY_KEY").run().expect_code(123).expect_said("by hand");
    assert!(world.bucket.contents().objects == whole);
    world.bucket.contents().objects.retain(|other, _| other == name);
    refused(KEY, "00000000 is missing");
    refused(&KEY.replace('0', "x"), "another TFBELAY_KEY");
    world.bucket.contents().objects.remove(name);
    refused(KEY, "00000001 is missing");
    store(name, &bytes[..bytes.len() - 1]);
    refused(KEY, "00000001 is damaged");
    store(name, &whole.values().next().unwrap().0);
    refused(KEY, "00000001 is damaged");
    store(name, &vec![0; 9 << 20]);
    refused(KEY, "limit of 8 MiB");
    store(name, b"tfbelay-piece 2\n");
    refused(KEY, "newer tfbelay");
    store(&name.replace("/v1/", "/v2/"), b"");
    refused(KEY, "newer tfbelay");

    next.belay("", APPLY).run().expect_code(0);
    world.assert_repaired();
}

#[test]
fn a_run_that_cannot_be_read_can_be_dismissed() {
    let world = World::new(Terraform, 1);
    world.lose(world.machine());
    world.bucket.contents().objects.pop_first();
    let next = world.machine();
    next.recover("").run().expect_code(123).expect_said("00000000 is missing").expect_said("--dismiss");
    next.recover("--dismiss").run().expect_code(0);
    assert_eq!(world.bucket.names(), [""; 0]);
}

/// The lost machine's engine and checkout are still there, and the rescuer must use neither.
#[test]
fn nothing_in_a_stored_record_chooses_a_program_or_a_path() {
    let world = World::new(Terraform, 2);
    let lost = world.machine();
    let calls = lost.outside("calls");
    lost.fake_engine(&format!("echo >> '{}'; exec '{}' \"$@\"", calls.display(), Terraform.path().display()));
    let (mut job, _stuck) = world.start(&lost, "");
    job.kill_everything();
    world.let_leases_run_out();
    let before = Project::files_under(&lost.outside(""));

    world.machine().recover("").run().expect_code(123);
    world.assert_repaired();
    assert!(before.contains_key(&calls) && Project::files_under(&lost.outside("")) == before);
}

#[test]
fn a_live_run_whose_last_piece_is_damaged_is_not_dismissed() {
    let world = World::new(OpenTofu, 1);
    let (holder, other) = (world.machine(), world.machine());
    let (mut job, stuck) = world.start(&holder, "--lease 1h");
    job.wait_for("its output to be stored", |_| world.bucket.holds("last: Creating"));
    // The holder's own requests wait, so that the damaged piece stays the last.
    holder.front.set_rule(|request| if request.method == "PUT" { Verdict::Hold } else { Verdict::Pass });
    world.bucket.contents().objects.last_entry().unwrap().get_mut().0.clear();

    let mut dismissal = other.recover("--dismiss --lease 1h").spawn();
    dismissal.wait_for_text("its lease");
    holder.front.pass_everything();
    stuck.release();
    dismissal.wait_for_all().expect_code(123).expect_said("was not deleted");
    job.wait_for_all().expect_code(0);
}
