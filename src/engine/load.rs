//! Has the engine load a state that tfbelay has made. The state goes to it in memory, and is written nowhere.

use super::{
    address, binary,
    client::EngineClient,
    failure::Failure,
    inventory::{Detail, Inventory},
};
use std::{collections::BTreeSet, path::Path};

const EMPTY_STATE: &[u8] = br#"{"version":4,"serial":1,"lineage":"empty","resources":[]}"#;

/// Why the engine does not accept this plain state, if it does not. An error says that it could not be asked.
pub fn complaint(client: &EngineClient, state: &[u8], scratch_in: &Path) -> Result<Option<String>, Failure> {
    // With no configuration there, the engine uses no backend and needs no provider.
    let scratch = tempfile::Builder::new().prefix(".load-").tempdir_in(scratch_in);
    let scratch =
        scratch.map_err(|error| Failure::other(format!("cannot prepare to check the state: {error}")))?;
    let mut client = client.in_scratch(scratch.path(), "default");
    if !client.program.is_file() {
        // The machine that repairs a local state may have only the other engine, which reads the same format.
        let other = binary::NAMES.iter().find_map(|name| binary::find(name.as_ref(), &[]).ok());
        client.program = other.unwrap_or(client.program);
    }
    let reply = client.list_plain_state(state)?;
    if !reply.ok {
        // If this fails too, the state is not the cause.
        client.list_plain_state(EMPTY_STATE)?.into_result()?;
        return Ok(Some(reply.failure().to_string()));
    }
    // Terraform drops a resource whose provider it cannot read, and says nothing.
    let listed = String::from_utf8_lossy(&reply.stdout);
    let loaded =
        listed.lines().filter_map(address::parse).filter(|it| it.managed && it.rest.is_empty()).count();
    let objects = Inventory::of(state, Detail::Identity).unwrap_or_default();
    let given = objects.objects().map(|(address, _)| address).collect::<BTreeSet<_>>().len();
    Ok((loaded < given).then(|| format!("it reads only {loaded} of the {given} objects")))
}
