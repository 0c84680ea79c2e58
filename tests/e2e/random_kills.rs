//! Every process dies at once, at seeded random points. After `recover`, nothing is lost in silence.

use std::{collections::BTreeSet, thread::sleep, time::Duration};

use crate::support::{Engine::*, Storage::*, *};

const FILES: usize = 120;

/// Seed 0 kills during start-up and the plan, the others among the creates, and the last with the lock known.
const SEEDS: u64 = 5;

/// The creates that the engine itself announced. Its output is in a file, since the job's pipe may lag.
fn creates_begun(stack: &Stack) -> BTreeSet<String> {
    let mut addresses = BTreeSet::new();
    for bytes in Project::files_under(&stack.outside("state")).values() {
        for line in String::from_utf8_lossy(bytes).lines() {
            if let (Some(start), Some(end)) = (line.find("local_file."), line.find(": Creating...")) {
                addresses.insert(line[start..end].to_owned());
            }
        }
    }
    addresses
}

fn recover_accounts_for_every_object(engine: Engine, storage: Storage) {
    for seed in 0..SEEDS {
        let mut random = fastrand::Rng::with_seed(seed + 100 * engine as u64 + 10 * storage as u64);
        let stack = Stack::new(engine, storage, FILES);
        let mut job = stack.belay("--no-journal", "apply -auto-approve").spawn();
        if seed == 0 {
            sleep(Duration::from_millis(random.u64(..600)));
        } else {
            let objects = random.usize(1..FILES);
            job.wait_for("enough objects", |_| stack.objects().len() >= objects);
        }
        if seed == SEEDS - 1 && storage == Http {
            stack.backend().wait_for_known_lock(&stack, &mut job);
        }
        job.kill_everything();
        let unknown_lock = (storage == Http).then(|| stack.backend().lock_id()).flatten();
        let unknown_lock = unknown_lock.filter(|id| !stack.knows_lock(id));
        let begun = creates_begun(&stack);

        let recovered = stack.recover("").run();
        println!("seed {seed}\n{recovered}");
        let report = recovered.report();
        let state = stack.saved_state();
        let bounds = Bounds { least_objects: usize::from(seed > 0), ..Bounds::default() };
        stack.assert_accounted_within(bounds, &state, &report);
        match unknown_lock {
            // Killed before its ID could be learnt: there is no proof that the lock is ours.
            Some(id) if stack.is_locked() => {
                drop(recovered.expect_code(123).expect_said("force-unlock").expect_said(&id))
            }
            _ => {
                assert!(!stack.is_locked());
                let is_settled = stack.lost(&state).is_empty() && begun.is_subset(&state.addresses());
                recovered.expect_code(if is_settled { 0 } else { 123 });
            }
        }
    }
}
crate::cases!(recover_accounts_for_every_object:
    terraform_local(Terraform, Local),
    terraform_http(Terraform, Http),
    opentofu_local(OpenTofu, Local),
);
