//! What must never be adopted or untainted, and the jobs that may not write.

use serde_json::json;

use super::{APPLY, World, cloud::operation_of, example, planned_actions, receipts_under, tainted_in};
use crate::{
    servers::Verdict,
    support::{Backend, Engine, Fault, Signal},
};

fn database(name: &str) -> String {
    example("aws_db_instance")
        .replace("\"it\"", &format!("\"{name}\""))
        .replace("\"database\"", &format!("\"{name}\""))
}

fn table(name: &str, extra: &str) -> String {
    let block = example("aws_dynamodb_table").replace("lifecycle { prevent_destroy = true }", extra);
    block.replace("\"it\"", &format!("\"{name}\"")).replace("\"table\"", &format!("\"{name}\""))
}

fn create_as_another_team(world: &World, name: &str) {
    let settings = "DBInstanceClass=db.t3.micro&Engine=postgres&AllocatedStorage=10&MasterUsername=them";
    world.cloud.call("rds", &format!("Action=CreateDBInstance&DBInstanceIdentifier={name}&{settings}"));
}

/// The kill lands before the request arrives, after the cloud has refused it, and after a receipt for a database
/// that then makes way for theirs.
#[test]
fn another_teams_database_with_the_planned_name_is_never_adopted() {
    let names = ["unanswered", "refused", "succeeded"];
    let world = World::new(Engine::OpenTofu, names.map(database).concat());
    create_as_another_team(&world, "unanswered");
    create_as_another_team(&world, "refused");
    world.cloud.front.set_rule(|request| {
        let is_held = request.text().contains("unanswered") || operation_of(request) == "DescribeDBInstances";
        if is_held { Verdict::Hold } else { Verdict::Pass }
    });
    let machine = world.machine();
    let mut job = machine.belay("", APPLY).spawn();
    let mut creates = 0;
    job.wait_for("three requests and one receipt", |_| {
        let requests = world.cloud.front.take_requests();
        creates += requests.iter().filter(|request| operation_of(request) == "CreateDBInstance").count();
        creates == 3 && receipts_under(&machine.run_dir()) == 1
    });
    job.kill_everything();
    world.cloud.front.pass_everything();

    let report = machine.recover("").run().expect_code(123).report();
    assert!(report.uncertain().contains("aws_db_instance.unanswered"));
    let ours = world.cloud.database_id("succeeded");
    assert_eq!(world.backend.state().ids(), [("aws_db_instance.succeeded".into(), ours)].into());

    world
        .cloud
        .call("rds", "Action=ModifyDBInstance&DBInstanceIdentifier=succeeded&DeletionProtection=false");
    world.cloud.call("rds", "Action=DeleteDBInstance&DBInstanceIdentifier=succeeded&SkipFinalSnapshot=true");
    create_as_another_team(&world, "succeeded");
    machine.recover("--dismiss").run().expect_code(0);
    world.cloud.front.set_rule(|_| Verdict::Refuse);
    for command in [APPLY, "plan -out=plan"] {
        machine.belay("", command).run().expect_code(125).expect_told("cut-short-not-seen");
    }
    world.cloud.front.pass_everything();
    machine.belay("", "plan -out=plan").run().expect_code(0).expect_told("entry-removed");
    assert!(world.backend.state().addresses().is_empty());
    assert!(planned_actions(&machine).values().all(|actions| *actions == json!(["create"])));
}

#[test]
fn what_a_failure_tainted_or_only_a_whole_create_finishes_is_never_untainted() {
    let provisioner = r#"provisioner "local-exec" { command = "true" }"#;
    // The provider turns backups on after its wait, and sends the tags with the create.
    let ignoring = |name: &str| {
        format!(
            "tags = {{ a = 1 }}\n point_in_time_recovery {{ enabled = true }}\n lifecycle {{ ignore_changes = [{name}] }}"
        )
    };
    let tables = [
        table("sound", &(ignoring("tags, table_class") + "\n table_class = null")),
        table("ignoring", &ignoring("point_in_time_recovery[0].enabled")),
        table("provisioned", provisioner),
        table("failed", ""),
    ];
    let world = World::new(Engine::Terraform, tables.concat());
    world.cloud.front.set_rule(|request| match &*operation_of(request) {
        "DescribeTable" if request.text().contains("failed") => Verdict::Refuse,
        "DescribeTable" => Verdict::Hold,
        _ => Verdict::Pass,
    });
    let machine = world.machine();
    let mut job = machine.belay("--grace 20s", &format!("{APPLY} -json")).spawn();
    job.wait_for_text("apply_errored");
    job.wait_for("the receipts", |_| receipts_under(&machine.run_dir()) == 4);
    job.signal(Signal::SIGTERM);
    job.wait_for_all();
    world.cloud.front.pass_everything();
    assert_eq!(tainted_in(&world.backend.state()).len(), 4);

    let moved = "moved {\n from = aws_dynamodb_table.sound\n to = aws_dynamodb_table.new\n}\n";
    machine.write("main.tf", tables.concat().replacen("\"sound\"", "\"new\"", 1) + moved);
    machine.belay("", "plan").run().expect_code(0).expect_told("kept");
    let tainted: Vec<String> = tainted_in(&world.backend.state()).into_values().collect();
    assert_eq!(tainted, ["failed", "ignoring", "provisioned"]);
}

/// One table, and one job after another that must leave it as it is.
#[test]
fn a_job_that_is_stopped_or_may_not_write_changes_nothing() {
    let group = r#"resource "aws_cloudwatch_log_group" "no_row" { name = "logs" }"#;
    let world = World::new(Engine::Terraform, table("table", "") + group);
    let (machine, backend) = (world.machine(), &world.backend);
    world.cloud.fall_silent_after(2);
    let mut job = machine.belay("", APPLY).spawn();
    job.wait_for("the table's receipt", |_| receipts_under(&machine.run_dir()) == 1);
    job.kill_everything();
    world.cloud.answer_again(true);
    // This import is a write of tfbelay's own, so the table is still to be kept after it.
    machine.recover("--import aws_cloudwatch_log_group.no_row=logs").run().expect_code(0);
    let repaired = backend.raw_state();

    let mut waiting = machine.belay("", APPLY).spawn();
    waiting.wait_for_text("waiting for the cloud");
    waiting.signal(Signal::SIGTERM);
    waiting.wait().expect_code(143);
    world.cloud.answer_again(false);

    backend.set_fault(Fault::FailWrites);
    let read_only = machine.belay("", "plan -out=plan").run().expect_code(0).expect_told("not-kept");
    assert!(read_only.mentions("terraform untaint aws_dynamodb_table.table"));
    // The saved plan replaces the table. A rival's lock keeps the engine from doing so.
    backend.set_fault(Fault::None);
    backend.set_lock(Some(Backend::rival_lock("rival")));
    machine.belay("", "apply plan").run().expect_code(1).expect_told("not-kept");
    assert_eq!((backend.raw_state(), backend.lock_id()), (repaired, Some("rival".into())));
    backend.set_lock(None);

    // A person decides that it is to be replaced after all.
    machine.bare("untaint aws_dynamodb_table.table").run().expect_code(0);
    machine.bare("taint aws_dynamodb_table.table").run().expect_code(0);
    machine.belay("", "plan").run().expect_code(0).expect_told("not-kept").expect_not_told("kept");
    assert_eq!(tainted_in(&backend.state()).len(), 1);
    assert_eq!(world.cloud.changes(), ["CreateLogGroup", "CreateTable"]);
}
