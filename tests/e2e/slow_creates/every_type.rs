//! Each row of the table of types, by its example in `types/`.

use std::fs;

use serde_json::json;

use super::{EXAMPLES, World, example, planned_actions, tainted_in};
use crate::support::Engine;

#[test]
fn each_example_is_tracked_after_a_kill_and_is_then_kept_or_replaced() {
    let names = fs::read_dir(EXAMPLES).unwrap().map(|entry| entry.unwrap().path());
    let mut types: Vec<String> =
        names.map(|path| path.file_stem().unwrap().to_str().unwrap().into()).collect();
    types.sort();
    let world = World::new(Engine::Terraform, types.iter().map(|name| example(name)).collect());
    world.cloud.add_clusters();
    let machine = world.machine();

    world.start(&machine, "", types.len()).kill_everything();
    world.cloud.answer_again(false);
    let report = machine.recover("").run().expect_code(0).report();
    assert_eq!(report["tainted"].as_array().unwrap().len(), types.len());
    let ids = tainted_in(&world.backend.state());
    assert_eq!(ids.len(), types.len());

    let mut plan = machine.belay("", "plan -out=plan").spawn();
    for name in types.iter().filter(|name| example(name).starts_with("# Kept.")) {
        plan.wait_for_text(&format!("kept {name}.it"));
    }
    plan.wait().expect_code(0).expect_not_told("not-kept");
    let (actions, still_tainted) = (planned_actions(&machine), tainted_in(&world.backend.state()));
    for name in types {
        let address = format!("{name}.it");
        // The engine plans a bare create for an entry whose id its refresh did not find.
        if example(&name).starts_with("# Kept.") {
            assert!(
                [json!(["no-op"]), json!(["update"])].contains(&actions[&address]),
                "{address}: {}",
                actions[&address]
            );
        } else {
            assert_eq!(actions[&address], json!(["delete", "create"]), "{address}");
            assert_eq!(still_tainted[&address], ids[&address]);
        }
    }
}
