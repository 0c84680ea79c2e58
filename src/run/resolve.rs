//! Step 1: works out once what the later steps need to know about a call.

use super::{call::EngineCall, piped_variables};
use crate::{
    engine::{
        args::VARIABLES,
        client::EngineClient,
        config::{self, Config},
        failure::Failure,
        identity::Engine,
        location::Location,
    },
    process::session::Session,
    repair::{RepairOptions, RepairPurpose},
    rundir::{StateId, format::record::Record, root::Root},
};
use parking_lot::Mutex;
use std::{collections::BTreeSet, sync::OnceLock};

/// A run that has not started yet.
pub struct NewRun<'a> {
    pub call: &'a EngineCall,
    pub root: &'a Root,
    pub location: Location,
    pub state: StateId,
    pub record: Record,
    /// For the repair of this run. They hold the variables that tfbelay's own calls of the engine need.
    pub options: RepairOptions,
    /// It will never start. It only finds out whether an apply could.
    pub is_made_up: bool,
    /// The earlier runs that had no supervisor when step 2 began to judge them. Any other may have left more since.
    pub(super) ended_runs: Mutex<BTreeSet<String>>,
    config: OnceLock<Result<Config, config::Error>>,
}

impl<'a> NewRun<'a> {
    pub fn resolve(call: &'a EngineCall, session: &mut Session, root: &'a Root) -> Self {
        let location = call.locate();
        let record = call.record(session, root, &location);
        let mut given = call.invocation.words_of(VARIABLES);
        if call.is_typed() {
            given = piped_variables::expand(session, &location.work_dir, given);
        }
        let variables = [location.planned_variables(), given].concat();
        let options = RepairOptions::of(session, variables).with_purpose(RepairPurpose::AfterRun);
        let state = StateId::of(&location);
        Self {
            call,
            root,
            location,
            state,
            record,
            options,
            is_made_up: false,
            ended_runs: Mutex::default(),
            config: OnceLock::new(),
        }
    }

    /// Asks the engine what it is, the first time that a step needs to know.
    pub fn engine(&self) -> Result<Engine, Failure> {
        self.client().identify(&self.options.halt)
    }

    /// Loads the configuration, the first time that a step needs it.
    pub fn config(&self) -> Result<&Config, &config::Error> {
        let load = || {
            // An engine that cannot say what it is gets no journal. The other steps can do without `.tofu` files.
            let opentofu = self.engine().is_ok_and(|engine| engine.is_opentofu);
            let location = &self.location;
            match &location.saved_plan {
                Some(plan) => Config::from_plan(plan, opentofu),
                None => Config::from_directory(&location.work_dir, &location.data_dir, opentofu),
            }
        };
        self.config.get_or_init(load).as_ref()
    }

    pub fn client(&self) -> EngineClient {
        self.call.client(&self.location, &self.options.variables, &self.record.id)
    }
}
