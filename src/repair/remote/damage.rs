//! Looks for damage that is particular to one backend, and that the engine cannot repair.

use crate::{
    ci::process_env,
    engine::{
        backend::Backend,
        client::{CallLimits, EngineClient},
        failure::FailureKind,
    },
    rundir::format::finding::{Obstacle, Repair},
};
use flate2::{Compression, write::GzEncoder};
use std::io::Write;

/// The `kubernetes` backend starts a second Secret at 1 MiB. Our gzip is not the engine's, so this is less.
const SURELY_ONE_SECRET: usize = 768 * 1024;

/// The repair for a failed call, if its cause is one that only a person can remove.
pub fn behind(obstacle: &Obstacle, client: &EngineClient) -> Option<Repair> {
    let Obstacle::Engine(failure) = obstacle else { return None };
    let backend = || Backend::of_data_dir(&client.data_dir);
    match failure.kind {
        FailureKind::LeaseWithoutHolder => Some(Repair::BreakLease(backend().blob(&client.workspace)?)),
        FailureKind::StaleDigest => Some(Repair::SetDigest {
            item: backend().digest_item(&client.workspace, &process_env)?,
            digest: failure.right_digest.clone()?,
        }),
        _ => None,
    }
}

/// Call it when a write may have been cut short. Only a state that needs several Secrets can be torn by that.
pub fn torn_secrets(client: &EngineClient) -> Option<Repair> {
    let secrets = Backend::of_data_dir(&client.data_dir).secrets(&client.workspace, &process_env)?;
    let may_be_torn = match client.pull_with(&CallLimits::default()) {
        Ok(state) => gzipped_size(&state) > SURELY_ONE_SECRET,
        // After any other failure the run stays open, and the next round asks again.
        Err(failure) => failure.kind == FailureKind::StateUnreadable,
    };
    may_be_torn.then_some(Repair::CheckSecrets(secrets))
}

fn gzipped_size(bytes: &[u8]) -> usize {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::default());
    encoder.write_all(bytes).and_then(|()| encoder.finish()).expect("writing to memory does not fail").len()
}
