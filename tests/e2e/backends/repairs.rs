//! Damage that only one backend can suffer, and that the engine cannot mend. tfbelay must exit 123 with a
//! repair that works.

use base64::prelude::{BASE64_STANDARD, Engine as _};
use serde_json::{Value, json};

use super::{APPLY, Scene, on_backends, sites::Kind, suggested};
use crate::{
    servers::{Request, Verdict, azurite, moto},
    support::*,
};

/// The value after `flag` in a suggested command.
#[track_caller]
fn argument(command: &str, flag: &str) -> String {
    let words = shell_words::split(command).unwrap();
    words
        .into_iter()
        .skip_while(|word| word != flag)
        .nth(1)
        .unwrap_or_else(|| panic!("no {flag} in {command}"))
}

/// Locking takes the lease and then writes the holder's details. The kill comes between the two.
fn a_lease_with_no_holder_is_named_with_the_command_that_breaks_it(kind: Kind, engine: Engine) {
    let scene = Scene::new(kind, engine, "blue");
    scene.write("main.tf", scene.files("f", 1));
    let writes_details = |request: &Request| request.parameter("comp").as_deref() == Some("metadata");
    scene
        .site
        .front()
        .set_rule(move |request| if writes_details(request) { Verdict::Hold } else { Verdict::Pass });
    let mut job = scene.belay("", APPLY).spawn();
    job.wait_for("the write of the holder's details", |_| scene.site.front().is_holding());
    job.kill_everything();
    scene.site.front().pass_everything();

    let recovered = scene.recover("").run().expect_code(123).expect_not_told("nothing-lost");
    recovered.report().expect("/lock/status", "held");
    let command = suggested(&recovered, "az storage blob lease break");
    assert_eq!(argument(&command, "--account-name"), azurite::ACCOUNT);
    let blob = format!("/{}/{}", argument(&command, "--container-name"), argument(&command, "--blob-name"));
    let request =
        Request::new("PUT", &format!("{blob}?comp=lease")).with_header("x-ms-lease-action", "break");
    azurite::call(request).expect_success();

    scene.recover("").run().expect_code(0);
    scene.belay("", APPLY).run().expect_code(0);
    assert_eq!(scene.site.lock(), None);
}
on_backends!(a_lease_with_no_holder_is_named_with_the_command_that_breaks_it: azurerm Azurerm [terraform, opentofu]);

/// A project with a state and its digest, whose next apply has a change to save.
fn with_a_digest(engine: Engine, workspace: &str, verdict: Verdict) -> Scene {
    let scene = Scene::new(Kind::S3DynamoDb, engine, workspace);
    scene.write("main.tf", scene.files("f", 1));
    scene.bare(APPLY).run().expect_code(0);
    scene.write("main.tf", scene.files("f", 2));
    let writes_digest = |request: &Request| request.json()["Item"].get("Digest").is_some();
    scene.site.front().set_rule(move |request| if writes_digest(request) { verdict } else { Verdict::Pass });
    scene
}

#[track_caller]
fn mend_the_digest(scene: &Scene, finished: &Finished) {
    let command = suggested(finished, "aws dynamodb put-item");
    assert_eq!(argument(&command, "--region"), "us-east-1");
    let item: Value = serde_json::from_str(&argument(&command, "--item")).unwrap();
    moto::dynamodb("PutItem", &json!({"TableName": argument(&command, "--table-name"), "Item": item}));
    scene.assert_nothing_lost(&State::parse(&scene.bare("state pull").run().expect_code(0).stdout));
}

/// The engine only logs this failure, and exits 0.
fn a_digest_that_was_refused_fails_the_run(engine: Engine) {
    let scene = with_a_digest(engine, "default", Verdict::Refuse);
    let finished = scene.belay("", APPLY).run().expect_code(123);
    scene.site.front().pass_everything();
    mend_the_digest(&scene, &finished);
}
crate::cases!(a_digest_that_was_refused_fails_the_run: terraform(Engine::Terraform), opentofu(Engine::OpenTofu));

fn a_kill_between_the_state_and_its_digest_is_named(engine: Engine) {
    let scene = with_a_digest(engine, "blue", Verdict::Hold);
    let stuck = scene.objects_then_stuck(2, "last");
    let mut job = scene.start(scene.belay("--no-journal", APPLY), &stuck);
    stuck.release();
    job.wait_for("the write of the digest", |_| scene.site.front().is_holding());
    job.kill_everything();
    scene.site.front().pass_everything();

    let recovered = scene.recover("").run().expect_code(123);
    mend_the_digest(&scene, &recovered);
    scene.recover("").run().expect_code(0);
    assert_eq!(scene.site.lock(), None);
}
crate::cases!(a_kill_between_the_state_and_its_digest_is_named: terraform(Engine::Terraform), opentofu(Engine::OpenTofu));

/// Random text does not compress, so this much of it needs two Secrets.
fn write_large_value(scene: &Scene, seed: u64) {
    let mut bytes = vec![0; 1_200_000];
    fastrand::Rng::with_seed(seed).fill(&mut bytes);
    scene.write("large.txt", BASE64_STANDARD.encode(bytes));
}

/// OpenTofu never uses more than one Secret.
#[test]
fn a_state_that_may_be_torn_between_secrets_is_not_called_valid() {
    let mut scene = Scene::new(Kind::Kubernetes, Engine::Terraform, "default");
    scene.project.prepend_path(cached("tools/kubernetes/bin"));
    scene.project.set_env("KUBECONFIG", scene.outside("kubeconfig"));
    let large = r#"resource "terraform_data" "large" { triggers_replace = sensitive(file("large.txt")) }"#;
    scene.write("large.tf", large);
    write_large_value(&scene, 1);
    scene.bare(APPLY).run().expect_code(0);
    let recover_and_check = || {
        let recovered = scene.recover("").run().expect_code(123);
        let recovered = recovered.expect_not_told("nothing-lost");
        assert_ne!(recovered.report()["state"]["action"], "kept");
        scene.shell(&suggested(&recovered, "gzip -t")).run()
    };

    // This kill cuts no write. tfbelay cannot know that, and the check that it prints can.
    let stuck = scene.objects_then_stuck(1, "last");
    scene.start(scene.belay("--no-journal", APPLY), &stuck).kill_everything();
    recover_and_check().expect_code(0);
    scene.command("tfbelay recover --dismiss").run().expect_code(0);

    write_large_value(&scene, 2);
    scene.site.front().set_rule(|request| {
        let writes_second_part = request.method == "PUT" && request.path().ends_with("-part-1");
        if writes_second_part { Verdict::Hold } else { Verdict::Pass }
    });
    let mut job = scene.start(scene.belay("--no-journal", APPLY), &stuck);
    stuck.release();
    job.wait_for("the write of the second Secret", |_| scene.site.front().is_holding());
    job.kill_everything();
    scene.site.front().pass_everything();
    assert_eq!(scene.site.stored(), None, "the Secrets should fail their checksum");
    recover_and_check().expect_code(1).expect_text("gzip:");
}
