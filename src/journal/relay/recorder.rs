//! Appends to the journal. A record is in the file when the function returns, so no kill can take it back.

use super::{
    control::{FromRelay, Setup},
    outbox::Outbox,
};
use crate::{
    journal::{
        Answer, Call, Encoder, Method, Record, Request, SchemaSet, facts::RelayFacts, format::secrets,
    },
    rundir::{RunFile, format::seal::Key},
    sys::files,
};
use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use std::{
    cell::{Cell, RefCell, RefMut},
    collections::{HashMap, HashSet},
    fs::File,
    io::{self, Write},
    path::PathBuf,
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
}

#[derive(Default)]
struct Schemas {
    set: SchemaSet,
    /// The types whose schema is in the journal.
    written: HashSet<String>,
}

impl Recorder {
    pub fn create(setup: &Setup, outbox: Outbox) -> io::Result<Self> {
        let key = Key::from_environment().map_err(io::Error::other)?;
        let facts = BASE64_STANDARD.decode(&setup.facts).map_err(io::Error::other)?;
        let writer =
            (files::open_private(&setup.path(RunFile::Journal))?, Encoder::new(fastrand::u64(..), key));
        let recorder = Self {
            writer: RefCell::new(Some(writer)),
            calls: Cell::new(0),
            schemas: RefCell::default(),
            facts: serde_json::from_slice(&facts)?,
            cut_mark: setup.path(RunFile::JournalCut),
            outbox,
        };
        recorder.try_append(Record::Facts(facts.into()))?;
        Ok(recorder)
    }

    pub fn resource_schemas(&self, provider: &str, reply: Bytes) {
        // The replay takes every attribute of a traced type for sensitive, unless it has this record.
        for secrets in secrets::in_schemas(reply.clone(), &self.facts.traced_types).unwrap_or_default() {
            self.append(Record::Secrets(secrets));
        }
        if self.schemas_of(provider).set.add_resources(reply).is_err() {
            self.give_up(format!("the schema of {provider} cannot be read"));
        }
    }

    pub fn identity_schemas(&self, provider: &str, reply: Bytes) {
        if self.schemas_of(provider).set.add_identities(reply).is_err() {
            self.give_up(format!("the identity schemas of {provider} cannot be read"));
        }
    }

    fn schemas_of(&self, provider: &str) -> RefMut<'_, Schemas> {
        RefMut::map(self.schemas.borrow_mut(), |all| all.entry(provider.to_owned()).or_default())
    }

    /// Returns the call's number.
    pub fn call(&self, provider: &str, protocol: u8, request: Request, addresses: Vec<String>) -> u64 {
        if let Some(schemas) = self.schemas.borrow_mut().get_mut(provider)
            && !schemas.written.contains(&request.type_name)
            && let Some(schema) = schemas.set.record(provider, protocol.into(), &request.type_name)
        {
            schemas.written.insert(request.type_name.clone());
            self.append(Record::Schema(schema));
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
