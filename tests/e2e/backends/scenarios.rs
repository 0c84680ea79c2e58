//! What must hold on every backend. Each test tells one story, so that it needs only one `init`.
//!
//! Each engine has its own code for a backend, so each must meet every backend's lock and writes. But one story
//! is enough for that. The cancel and the rival are about the lock, and the kill and the outage add tfbelay's own
//! write: on each backend, the two engines take one of each pair. Both take the kill and the outage on `s3` and
//! `azurerm`.

use super::{APPLY, Scene, on_backends, sites::Kind};
use crate::support::*;

fn a_clean_apply_is_silent_and_a_cancel_loses_nothing(kind: Kind, engine: Engine) {
    let scene = Scene::new(kind, engine, "default");
    let stuck = scene.objects_then_stuck(2, "first");
    let mut job = scene.start(scene.belay("", APPLY), &stuck);
    stuck.release();
    job.wait_for_all().expect_code(0).expect_silence();
    assert_eq!(scene.site.lock(), None);
    scene.assert_nothing_lost(&scene.site.state());

    let stuck = scene.objects_then_stuck(4, "second");
    let mut job = scene.start(scene.belay("--grace 6s", APPLY), &stuck);
    job.signal(Signal::SIGTERM);
    let report = job.wait_for_all().expect_code(143).report();
    assert_eq!(scene.site.lock(), None);
    assert_eq!(scene.objects().len(), 4);
    scene.assert_nothing_lost(&scene.site.state());
    assert_eq!(report.uncertain(), [stuck.address()].into());
    assert_eq!(report.untracked(), [].into());
    assert_ne!(report["lock"]["status"], "held", "{report}");
}
on_backends!(a_clean_apply_is_silent_and_a_cancel_loses_nothing:
    s3_lock_file S3LockFile [terraform],
    s3_dynamodb S3DynamoDb [opentofu],
    s3_both S3Both [terraform],
    azurerm Azurerm [opentofu],
    gcs Gcs [terraform],
    kubernetes Kubernetes [opentofu],
    pg Pg [terraform],
    consul Consul [opentofu],
    gitlab GitLab [terraform],
    cloud Cloud [opentofu],
    remote Remote [terraform],
);

fn a_total_kill_in_a_named_workspace_is_recovered_also_of_a_saved_plan(kind: Kind, engine: Engine) {
    let scene = Scene::new(kind, engine, "blue");
    let stuck = scene.objects_then_stuck(2, "first");
    scene.start(scene.belay("--no-journal", APPLY), &stuck).kill_everything();
    // By the time that `recover` runs, a later step has selected another workspace.
    // The file is missing on `http`, which has no workspaces.
    let selected = std::fs::read(scene.path(".terraform/environment")).unwrap_or_else(|_| "default".into());
    scene.write(".terraform/environment", "other");
    recover_and_expect_each_object_named(&scene);
    assert_eq!(scene.read(".terraform/environment"), "other");
    scene.write(".terraform/environment", selected);

    // The same objects are made again, this time with a journal.
    scene.command("tfbelay recover --dismiss").run().expect_code(0);
    scene.bare("plan -input=false -out=saved").run().expect_code(0);
    scene.start(scene.belay("--journal", "apply -input=false saved"), &stuck).kill_everything();
    if kind.is_hcp() {
        recover_and_expect_each_object_named(&scene);
        return;
    }
    let recovered = scene.recover("").run().expect_code(123);
    let report = recovered.report();
    assert_eq!(
        (report.untracked(), report.uncertain()),
        ([].into(), [stuck.address()].into()),
        "{recovered}"
    );
    scene.assert_nothing_lost(&scene.site.state());
    assert_eq!(scene.site.lock(), None, "{recovered}");
}
on_backends!(a_total_kill_in_a_named_workspace_is_recovered_also_of_a_saved_plan:
    s3_lock_file S3LockFile [terraform, opentofu],
    s3_dynamodb S3DynamoDb [terraform],
    s3_both S3Both [opentofu],
    azurerm Azurerm [terraform, opentofu],
    gcs Gcs [opentofu],
    kubernetes Kubernetes [terraform],
    pg Pg [opentofu],
    consul Consul [terraform],
    gitlab GitLab [opentofu],
    cloud Cloud [terraform],
    remote Remote [opentofu],
);

#[track_caller]
fn recover_and_expect_each_object_named(scene: &Scene) {
    let lock = scene.site.lock_id();
    let recovered = scene.recover("").run().expect_code(123);
    let report = recovered.report();
    scene.assert_accounted_for(&scene.site.state(), &report);
    assert_eq!(report.untracked().len(), scene.objects().len(), "{recovered}");
    if scene.kind.is_hcp() {
        report.expect("/lock/status", "held").expect("/lock/id", lock);
        scene.run_suggested(&recovered, "force-unlock");
    } else if scene.kind.shows_its_holder() {
        report.expect("/lock/status", "released").expect("/lock/id", lock);
    }
    assert_eq!(scene.site.lock(), None, "{recovered}");
}

fn state_that_an_outage_kept_out_is_pushed_by_recover(kind: Kind, engine: Engine) {
    let scene = Scene::new(kind, engine, "blue");
    let stuck = scene.objects_then_stuck(2, "last");
    // The variable has nothing to do with the failure, and must not be blamed for it.
    scene.write("variables.tf", r#"variable "size" {}"#);
    let mut job = scene.start(scene.belay("", &format!("{APPLY} -var=size=1")), &stuck);
    scene.site.set_outage(true);
    stuck.release();
    let failed = job.wait_for_all().expect_code(1).expect_said("tfbelay recover").expect_not_advised("-var");
    failed.report().expect("/needs_person", true);
    scene.site.set_outage(false);
    assert_eq!(scene.lost(&scene.site.state()).len(), 2);

    if kind.is_hcp() {
        // No lock there can be shown to be ours, so a person has to release it.
        let waiting = scene.recover("").run().expect_code(123).expect_not_advised("-var");
        assert_eq!(scene.lost(&scene.site.state()).len(), 2);
        scene.run_suggested(&waiting, "force-unlock");
    }
    scene.recover("").run().expect_code(0).report().expect("/state/action", "pushed");
    assert_eq!(scene.site.lock(), None);
    scene.assert_nothing_lost(&scene.site.state());
    assert!(scene.site.state().addresses().contains(&stuck.address()));
}
on_backends!(state_that_an_outage_kept_out_is_pushed_by_recover:
    s3_lock_file S3LockFile [terraform, opentofu],
    s3_dynamodb S3DynamoDb [opentofu],
    s3_both S3Both [terraform],
    azurerm Azurerm [terraform, opentofu],
    gcs Gcs [terraform],
    kubernetes Kubernetes [opentofu],
    pg Pg [terraform],
    consul Consul [opentofu],
    gitlab GitLab [terraform],
    cloud Cloud [opentofu],
    remote Remote [terraform],
);

/// The rival runs as the same user on the same machine, so only the lock's ID tells it from the dead run.
fn a_rivals_lock_is_never_touched(kind: Kind, engine: Engine) {
    let scene = Scene::new(kind, engine, "default");
    let stuck = scene.objects_then_stuck(1, "ours");
    scene.start(scene.belay("", APPLY), &stuck).kill_everything();
    if kind != Kind::Pg {
        scene.bare(&format!("force-unlock -force {}", scene.site.lock_id().unwrap())).run().expect_code(0);
    }

    if kind == Kind::Consul {
        // Consul keeps a released key for 5 s more, and `-lock-timeout` does not wait for that.
        wait_until("Consul to free the key", || scene.bare("plan -input=false").run().code == 0);
    }

    let stuck = scene.objects_then_stuck(1, "theirs");
    let mut rival = scene.bare(&format!("{APPLY} -lock-timeout=1m")).spawn();
    stuck.wait_until_blocking(&mut rival);
    let theirs = scene.site.lock();
    assert!(theirs.is_some());

    let report = scene.recover("").run().expect_code(123).report();
    assert_ne!(report["lock"]["status"], "released", "{report}");
    assert_eq!(scene.site.lock(), theirs);
    scene.belay("", "plan -input=false").run().expect_code(1).expect_text("Error acquiring the state lock");
    assert_eq!(scene.site.lock(), theirs);

    stuck.release();
    rival.wait_for_all().expect_code(0);
    assert_eq!(scene.site.lock(), None);
    scene.assert_nothing_lost(&scene.site.state());
}
on_backends!(a_rivals_lock_is_never_touched:
    s3_lock_file S3LockFile [opentofu],
    s3_dynamodb S3DynamoDb [terraform],
    s3_both S3Both [opentofu],
    azurerm Azurerm [terraform],
    gcs Gcs [opentofu],
    kubernetes Kubernetes [terraform],
    pg Pg [opentofu],
    consul Consul [terraform],
    gitlab GitLab [opentofu],
    cloud Cloud [terraform],
    remote Remote [opentofu],
);

/// On these, a look at a free lock ends in an error, which must not be taken for an outage.
fn a_lock_that_a_person_has_released_is_seen_to_be_gone(kind: Kind, engine: Engine) {
    let scene = Scene::new(kind, engine, "default");
    let stuck = scene.objects_then_stuck(1, "last");
    scene.start(scene.belay("", APPLY), &stuck).kill_everything();
    scene.bare(&format!("force-unlock -force {}", scene.site.lock_id().unwrap())).run().expect_code(0);

    scene.recover("").run().expect_code(123).report().expect("/lock/status", "none");
    assert_eq!(scene.site.lock(), None);
}
on_backends!(a_lock_that_a_person_has_released_is_seen_to_be_gone:
    s3_lock_file S3LockFile [terraform, opentofu],
    s3_dynamodb S3DynamoDb [terraform, opentofu],
    s3_both S3Both [terraform, opentofu],
    azurerm Azurerm [terraform, opentofu],
    gcs Gcs [terraform, opentofu],
    kubernetes Kubernetes [terraform, opentofu],
);

/// On these, tfbelay can look at a lock without taking it.
fn a_run_that_ends_well_writes_no_more_than_the_bare_engine(kind: Kind, engine: Engine) {
    let scene = Scene::new(kind, engine, "default");
    let writes = || scene.site.front().take_requests().iter().filter(|request| is_write(request)).count();
    // Some backends make a first state, or a first lease, in other ways than later ones.
    scene.write("main.tf", scene.files("f", 1));
    scene.bare(APPLY).run().expect_code(0);
    writes();

    scene.write("main.tf", scene.files("f", 2));
    scene.bare(APPLY).run().expect_code(0);
    let bare = writes();
    assert!(bare >= 3, "an apply locks, writes and unlocks");

    let stuck = scene.objects_then_stuck(3, "last");
    let mut job = scene.start(scene.belay("", APPLY), &stuck);
    stuck.release();
    job.wait_for_all().expect_code(0);
    assert_eq!(writes(), bare);
}
on_backends!(a_run_that_ends_well_writes_no_more_than_the_bare_engine:
    s3_both S3Both [terraform, opentofu],
    azurerm Azurerm [terraform, opentofu],
    gcs Gcs [terraform, opentofu],
    kubernetes Kubernetes [terraform, opentofu],
);

fn is_write(request: &crate::servers::Request) -> bool {
    let reads_dynamodb = request.header("x-amz-target").is_some_and(|call| call.ends_with("GetItem"));
    // On `gcs` a look asks to delete the lock if it has a generation that no object has.
    let looks_at_gcs = request.parameter("ifGenerationMatch").as_deref() == Some("1");
    !matches!(request.method.as_str(), "GET" | "HEAD") && !reads_dynamodb && !looks_at_gcs
}
