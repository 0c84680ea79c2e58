//! Decides which process serves which of an engine's connections.
//!
//! The bare engine starts a process for each connection, and ends it when it is done. Towards the relay it
//! never closes a connection, so a process for each would pile up. Instead, connections that have not
//! configured their provider share one process, and the processes of each walk of the graph are retired when
//! that walk is over.

use super::{
    control::Installed,
    grpc::{Call, Reply},
    peer::Surroundings,
    provider::{Launcher, Provider},
};
use crate::journal::format::wire::is_good_configuration;
use bytes::Bytes;
use std::{
    cell::{Cell, RefCell},
    io,
    rc::Rc,
};
use tokio::sync::Mutex;

/// A provider whose schema is this long has used far more memory to produce it than it needs for its work.
const LARGE_SCHEMA: usize = 1 << 20;

/// One engine's processes of one provider.
pub struct Pool {
    pub installed: Installed,
    launcher: Rc<Launcher>,
    surroundings: Surroundings,
    /// Serves every connection that has not been configured, until one of them takes it for its own.
    shared: Mutex<Option<Rc<Provider>>>,
    /// For a provider that works only after it has been asked for its schema, in each process.
    schema_call: RefCell<Option<Call>>,
    /// The shared process has produced a large schema, and keeps the memory that it took for that.
    is_swollen: Cell<bool>,
}

/// One connection's claim on a process.
pub struct Seat {
    pub pool: Rc<Pool>,
    /// The call that configured the provider. It has credentials in it, and stays in memory.
    configuration: RefCell<Option<Call>>,
    /// `None` before the configuration, and after retirement.
    own: Mutex<Option<Rc<Provider>>>,
    pub ephemeral_resources_open: Cell<usize>,
    /// The settings that the engine had checked on this connection. They stay in memory too.
    pub settings: RefCell<Option<Bytes>>,
    /// Its process has served a call since it was configured.
    has_worked: Cell<bool>,
}

impl Pool {
    /// `first` is a process that was started in the same surroundings, and has had no call.
    pub fn new(
        installed: Installed,
        launcher: Rc<Launcher>,
        surroundings: Surroundings,
        first: Option<Rc<Provider>>,
    ) -> Self {
        let (shared, schema_call, is_swollen) = (Mutex::new(first), RefCell::default(), Cell::default());
        Self { installed, launcher, surroundings, shared, schema_call, is_swollen }
    }

    pub fn note_schema(&self, call: Call, call_is_optional: bool, length: usize) {
        if !call_is_optional {
            self.schema_call.replace(Some(call));
        } else if length > LARGE_SCHEMA {
            self.is_swollen.set(true);
        }
    }

    /// For when the engine has opened another connection, and so has all the schemas that it asked for.
    pub fn retire_if_swollen(&self) {
        if self.is_swollen.take()
            && let Ok(mut shared) = self.shared.try_lock()
        {
            *shared = None;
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
            call.send(&provider.client).await?;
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
            settings: RefCell::default(),
            has_worked: Cell::new(false),
        }
    }

    /// The process for this connection's next call.
    pub async fn provider(&self) -> io::Result<Rc<Provider>> {
        let Some(configuration) = self.configuration.borrow().clone() else {
            return self.pool.shared().await;
        };
        self.has_worked.set(true);
        let mut own = self.own.lock().await;
        if let Some(provider) = &*own {
            return Ok(provider.clone());
        }
        // It was retired too soon. A new process with the same configuration takes its place.
        let provider = self.pool.take_unconfigured().await?;
        let reply = configuration.send(&provider.client).await?;
        // Its next call could otherwise work with other credentials than the block's.
        if !reply.message().is_some_and(is_good_configuration) {
            return Err(io::Error::other(
                "the provider has been started again, and did not take its settings",
            ));
        }
        *own = Some(provider.clone());
        Ok(provider)
    }

    pub async fn send(&self, call: &Call) -> io::Result<Reply> {
        call.send(&self.provider().await?.client).await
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
        call.send(&provider.client).await
    }

    /// Whether this connection has done, in an earlier walk, the work that `newer` is about to do.
    pub fn is_forerunner_of(&self, newer: &Self) -> bool {
        self.has_worked.get() && Rc::ptr_eq(&self.pool, &newer.pool) && self.settings == newer.settings
    }

    /// Lets its process end, unless that is in the middle of something. Returns whether it has done so.
    pub fn retire(&self) -> bool {
        let Ok(mut own) = self.own.try_lock() else { return false };
        // Each call in flight holds a reference.
        let is_idle = own.as_ref().is_some_and(|provider| Rc::strong_count(provider) == 1);
        is_idle && self.ephemeral_resources_open.get() == 0 && own.take().is_some()
    }
}
