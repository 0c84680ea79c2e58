//! Decides which process serves which of an engine's connections.
//!
//! The bare engine starts a process for each connection, and ends it when it is done. Towards the relay it
//! never closes a connection, so a process for each would pile up. Instead, connections that have not
//! configured their provider share one process, and the plan's processes are retired when the apply begins.

use super::{
    control::Installed,
    grpc::{Call, Reply},
    peer::Surroundings,
    provider::{Launcher, Provider},
};
use prost::Message;
use std::{
    cell::{Cell, RefCell},
    io,
    rc::Rc,
};
use tokio::sync::Mutex;

/// One engine's processes of one provider.
pub struct Pool {
    pub installed: Installed,
    launcher: Rc<Launcher>,
    surroundings: Surroundings,
    /// Serves every connection that has not been configured, until one of them takes it for its own.
    shared: Mutex<Option<Rc<Provider>>>,
    /// For a provider that works only after it has been asked for its schema, in each process.
    schema_call: RefCell<Option<Call>>,
}

/// One connection's claim on a process.
pub struct Seat {
    pub pool: Rc<Pool>,
    /// The call that configured the provider. It has credentials in it, and stays in memory.
    configuration: RefCell<Option<Call>>,
    /// `None` before the configuration, and after retirement.
    own: Mutex<Option<Rc<Provider>>>,
    pub ephemeral_resources_open: Cell<usize>,
}

#[derive(Message)]
struct SchemaReply {
    #[prost(message, optional, tag = "6")]
    capabilities: Option<Capabilities>,
}

#[derive(Message)]
struct Capabilities {
    #[prost(bool, tag = "2")]
    schema_call_is_optional: bool,
}

impl Pool {
    /// `first` is a process that was started in the same surroundings, and has had no call.
    pub fn new(
        installed: Installed,
        launcher: Rc<Launcher>,
        surroundings: Surroundings,
        first: Option<Rc<Provider>>,
    ) -> Self {
        Self { installed, launcher, surroundings, shared: Mutex::new(first), schema_call: RefCell::default() }
    }

    pub fn note_schema(&self, call: Call, reply: &Reply) {
        let capabilities =
            reply.message().and_then(|message| SchemaReply::decode(message).ok()?.capabilities);
        if !capabilities.is_some_and(|capabilities| capabilities.schema_call_is_optional) {
            self.schema_call.replace(Some(call));
        }
    }

    async fn shared(&self) -> io::Result<Rc<Provider>> {
        let mut shared = self.shared.lock().await;
        let provider = self.alive_or_new(shared.take()).await?;
        *shared = Some(provider.clone());
        Ok(provider)
    }

    async fn take_unconfigured(&self) -> io::Result<Rc<Provider>> {
        let shared = self.shared.lock().await.take();
        self.alive_or_new(shared).await
    }

    async fn alive_or_new(&self, provider: Option<Rc<Provider>>) -> io::Result<Rc<Provider>> {
        if let Some(provider) = provider.filter(|provider| !provider.has_ended()) {
            return Ok(provider);
        }
        let provider = self.launcher.start(&self.installed, &self.surroundings).await?;
        let schema_call = self.schema_call.borrow().clone();
        if let Some(call) = schema_call {
            call.send(&provider.client).await.map_err(io::Error::other)?;
        }
        Ok(provider)
    }
}

impl Seat {
    pub fn new(pool: Rc<Pool>) -> Self {
        Self {
            pool,
            configuration: RefCell::default(),
            own: Mutex::default(),
            ephemeral_resources_open: Cell::new(0),
        }
    }

    /// The process for this connection's next call.
    pub async fn provider(&self) -> io::Result<Rc<Provider>> {
        let Some(configuration) = self.configuration.borrow().clone() else {
            return self.pool.shared().await;
        };
        let mut own = self.own.lock().await;
        if let Some(provider) = &*own {
            return Ok(provider.clone());
        }
        // It was retired too soon. A new process with the same configuration takes its place.
        let provider = self.pool.take_unconfigured().await?;
        configuration.send(&provider.client).await.map_err(io::Error::other)?;
        *own = Some(provider.clone());
        Ok(provider)
    }

    /// Gives this connection a process of its own, since each alias may be another account or region.
    pub async fn configure(&self, call: Call) -> io::Result<Reply> {
        let mut own = self.own.lock().await;
        let provider = match &*own {
            Some(provider) => provider.clone(),
            None => self.pool.take_unconfigured().await?,
        };
        *own = Some(provider.clone());
        self.configuration.replace(Some(call.clone()));
        call.send(&provider.client).await.map_err(io::Error::other)
    }

    /// Lets its process end, unless that is in the middle of something.
    pub fn retire(&self) {
        let Ok(mut own) = self.own.try_lock() else { return };
        // Each call in flight holds a reference.
        let is_idle = own.as_ref().is_some_and(|provider| Rc::strong_count(provider) == 1);
        if is_idle && self.ephemeral_resources_open.get() == 0 {
            *own = None;
        }
    }
}
