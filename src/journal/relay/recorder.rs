//! Appends to the journal. A record is in the file when the function returns, so no kill can take it back.

use super::{
    control::{FromRelay, Setup},
    outbox::Outbox,
    store_gate::{StoreGate, Stored},
};
use crate::{
    journal::{
        Answer, Call, Encoder, Method, Receipt, Record, Request,
        facts::RelayFacts,
        format::{
            records::Schema,
            secrets,
            wire::{IdentitySchemasReply, SchemasReply},
        },
    },
    rundir::{RunFile, format::seal::Key},
    sys::files,
};
use bytes::Bytes;
use prost::Message;
use std::{
    cell::{Cell, RefCell, RefMut},
    collections::{HashMap, HashSet},
    fs::File,
    io::{self, Write},
    path::PathBuf,
    rc::Rc,
};

pub struct Recorder {
    /// `None` once a record has been missed. Records after a gap would give a wrong state.
    writer: RefCell<Option<(File, Encoder)>>,
    calls: Cell<u64>,
    /// By the provider's source address.
    schemas: RefCell<HashMap<String, Schemas>>,
    pub facts: RelayFacts,
    cut_mark: PathBuf,
    outbox: Outbox,
    store_gate: Option<StoreGate>,
}

/// One provider's schemas, by resource type.
#[derive(Default)]
struct Schemas {
    resources: HashMap<String, Bytes>,
    identities: HashMap<String, Bytes>,
    /// The types whose schema is in the journal.
    written: HashSet<String>,
}

impl Recorder {
    pub fn create(setup: &Setup, outbox: Outbox, store_gate: Option<StoreGate>) -> io::Result<Self> {
        let key = Key::from_environment().map_err(io::Error::other)?;
        let file = files::open_private(&setup.path(RunFile::Journal))?;
        let recorder = Self {
            writer: RefCell::new(Some((file, Encoder::new(fastrand::u64(..), key)))),
            calls: Cell::new(0),
            schemas: RefCell::default(),
            facts: serde_json::from_str(&setup.facts)?,
            cut_mark: setup.path(RunFile::JournalCut),
            outbox,
            store_gate,
        };
        recorder.try_append(Record::Facts(setup.facts.clone().into()))?;
        Ok(recorder)
    }

    pub fn resource_schemas(&self, provider: &str, reply: Option<SchemasReply>) {
        let Some(reply) = reply else {
            return self.give_up(format!("the schema of {provider} cannot be read"));
        };
        // The replay takes every attribute of a traced type for sensitive, unless it has this record.
        for secrets in secrets::in_schemas(&reply, &self.facts.traced_types).unwrap_or_default() {
            self.append(Record::Secrets(secrets));
        }
        self.schemas_of(provider).resources.extend(reply.resources);
    }

    pub fn identity_schemas(&self, provider: &str, reply: Bytes) {
        match IdentitySchemasReply::decode(reply) {
            Ok(reply) => self.schemas_of(provider).identities.extend(reply.identities),
            Err(_) => self.give_up(format!("the identity schemas of {provider} cannot be read")),
        }
    }

    fn schemas_of(&self, provider: &str) -> RefMut<'_, Schemas> {
        RefMut::map(self.schemas.borrow_mut(), |all| all.entry(provider.to_owned()).or_default())
    }

    /// Returns the call's number.
    pub fn call(&self, provider: &str, protocol: u32, request: Request, addresses: Vec<String>) -> u64 {
        let (mut schemas, type_name) = (self.schemas_of(provider), request.type_name.clone());
        if let Some(schema) = schemas.resources.get(&type_name).cloned()
            && schemas.written.insert(type_name.clone())
        {
            let (provider, identity) = (provider.to_owned(), schemas.identities.get(&type_name).cloned());
            self.append(Record::Schema(Schema { provider, type_name, protocol, schema, identity }));
        }
        let number = self.calls.replace(self.calls.get() + 1);
        let started_millis = u64::try_from(jiff::Timestamp::now().as_millisecond()).unwrap_or(0);
        let call = Call { number, provider: provider.to_owned(), addresses, request, started_millis };
        self.append(Record::Call(Box::new(call)));
        number
    }

    pub fn answer(&self, number: u64, method: Method, reply: Bytes, after_stop: bool) {
        match Answer::from_wire(number, method, reply) {
            Ok(answer) => self.append(Record::Answer(Answer { after_stop, ..answer })),
            Err(_) => self.give_up("a provider's reply cannot be read".to_owned()),
        }
    }

    /// With a store, the receipt is stored at once: its create may go on for many minutes with no other record.
    pub fn receipt(self: Rc<Self>, receipt: Receipt) {
        self.append(Record::Receipt(receipt));
        tokio::task::spawn_local(async move { self.wait_until_stored().await });
    }

    /// Returns at once if the run has no store.
    pub async fn wait_until_stored(&self) -> Stored {
        let Some(gate) = &self.store_gate else { return Ok(()) };
        gate.wait_until_stored().await
    }

    /// Ends the journal here, and leaves a mark that says so. The run goes on.
    pub fn give_up(&self, why: String) {
        if self.close() {
            self.outbox.send(FromRelay::JournalFailed(why));
        }
    }

    /// As [`Self::give_up`], where the supervisor knows why. Returns whether the journal was still open.
    pub fn close(&self) -> bool {
        let was_open = self.writer.take().is_some();
        if was_open {
            let _ = files::open_private(&self.cut_mark);
        }
        was_open
    }

    pub fn append(&self, record: Record) {
        if let Err(error) = self.try_append(record) {
            self.give_up(format!("it cannot be written: {error}"));
        }
    }

    fn try_append(&self, record: Record) -> io::Result<()> {
        if let Some((file, encoder)) = &mut *self.writer.borrow_mut() {
            file.write_all(&encoder.encode(record))?;
        }
        Ok(())
    }
}
