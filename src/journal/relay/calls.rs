//! What happens to each call of an engine. Most pass through untouched.

use super::{
    addresses::Found,
    grpc::{self, Call, Reply, Responder},
    pool::Seat,
    provider::Provider,
    receipts::Turn,
    refusal,
    state::Relay,
    stops::Stopping,
};
use crate::{
    engine::output::Action,
    journal::{Answer, Method, Receipt, Record, Request, is_good_plan},
};
use h2::RecvStream;
use std::{future::poll_fn, io, rc::Rc};

/// One of an engine's connections. It opens one for each provider configuration and phase.
pub struct Connection {
    pub relay: Rc<Relay>,
    pub seat: Rc<Seat>,
    /// False for any engine but the run's own, such as one that a provisioner has started.
    pub journalled: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    /// A stream that the engine keeps open for as long as it uses the provider.
    Standing,
    Shutdown,
    Stop,
    CheckSettings,
    Configure,
    ResourceSchemas,
    IdentitySchemas,
    Plan,
    Recorded(Method),
    InvokeAction,
    OpenEphemeral,
    CloseEphemeral,
    Other,
}

/// Protocols 5 and 6 have the same messages, and a few other names.
fn kind_of(path: &str) -> Kind {
    match path.rsplit('/').next().unwrap_or_default() {
        "StreamStdio" | "StartStream" => Kind::Standing,
        "Shutdown" => Kind::Shutdown,
        "Stop" | "StopProvider" => Kind::Stop,
        "PrepareProviderConfig" | "ValidateProviderConfig" => Kind::CheckSettings,
        "Configure" | "ConfigureProvider" => Kind::Configure,
        "GetSchema" | "GetProviderSchema" => Kind::ResourceSchemas,
        "GetResourceIdentitySchemas" => Kind::IdentitySchemas,
        "PlanResourceChange" => Kind::Plan,
        "InvokeAction" => Kind::InvokeAction,
        "OpenEphemeralResource" => Kind::OpenEphemeral,
        "CloseEphemeralResource" => Kind::CloseEphemeral,
        _ => Method::of(path).map_or(Kind::Other, Kind::Recorded),
    }
}

impl Connection {
    /// Runs to its end even if the engine dies meanwhile, so that a change in flight is still journalled.
    pub async fn handle(self: Rc<Self>, request: http::Request<RecvStream>, mut responder: Responder) {
        let kind = kind_of(request.uri().path());
        if self.journalled && kind != Kind::Standing && kind != Kind::Stop {
            self.relay.before_any_call().await;
        }
        if let Some(refusal) = self.hold_unrecorded_change(kind).await {
            return refusal.deliver(responder);
        }
        let open = &self.seat.ephemeral_resources_open;
        match kind {
            Kind::OpenEphemeral => open.set(open.get() + 1),
            Kind::CloseEphemeral => open.set(open.get().saturating_sub(1)),
            _ => {}
        }
        let is_read_whole = match kind {
            // Were these closed, gRPC would drop the connection after half an hour without a call, and
            // open another on which the provider is not configured.
            Kind::Standing => return drop(poll_fn(|context| responder.poll_reset(context)).await),
            Kind::Shutdown | Kind::Stop | Kind::Configure | Kind::ResourceSchemas => true,
            Kind::CheckSettings | Kind::IdentitySchemas | Kind::Plan | Kind::Recorded(_) => self.journalled,
            Kind::InvokeAction | Kind::OpenEphemeral | Kind::CloseEphemeral | Kind::Other => false,
        };
        if is_read_whole {
            let Ok(call) = Call::read(request).await else { return };
            self.answer(kind, call)
                .await
                .unwrap_or_else(|error| grpc::unavailable(&error))
                .deliver(responder);
            return;
        }
        match self.seat.provider().await {
            Ok(provider) => grpc::pass_through(request, responder, &provider.client).await,
            Err(error) => grpc::unavailable(&error).deliver(responder),
        }
    }

    /// An action, or a change by any other engine, has no intent in the journal. It still waits for the store,
    /// which then has the engine's output and knows if the journal has ended. Returns a refusal, if there is one.
    async fn hold_unrecorded_change(&self, kind: Kind) -> Option<Reply> {
        let is_own_action = self.journalled && kind == Kind::InvokeAction;
        let is_others_change =
            !self.journalled && matches!(kind, Kind::InvokeAction | Kind::Recorded(Method::Apply));
        let must_wait = is_own_action || (is_others_change && self.relay.store_gate.is_some());
        if !must_wait {
            return None;
        }
        let why = self.wait_for_the_store().await.err()?;
        if self.journalled {
            self.relay.stops.wait_until_the_engine_knows().await;
        }
        Some(if kind == Kind::InvokeAction { refusal::of_action(&why) } else { refusal::of_change(&why) })
    }

    /// An error says why the change that waits is refused.
    async fn wait_for_the_store(&self) -> Result<(), String> {
        let relay = &self.relay;
        self.check_not_stopping()?;
        if let Some(gate) = &relay.store_gate {
            tokio::select! {
                stored = gate.wait_until_stored() => stored?,
                // A store that hangs must not keep the engine from saving.
                () = relay.stops.reached(Stopping::Requested) => {}
            }
        }
        self.check_not_stopping()
    }

    async fn answer(&self, kind: Kind, call: Call) -> io::Result<Reply> {
        match kind {
            Kind::Shutdown => {
                self.seat.retire();
                Ok(Reply::empty())
            }
            Kind::Stop if self.journalled => {
                self.relay.stops.engine_asked();
                Ok(Reply::empty())
            }
            Kind::CheckSettings => {
                self.seat.settings.replace(call.message());
                self.relay.retire_forerunner_of(&self.seat);
                send(&call, &*self.seat.provider().await?).await
            }
            Kind::Configure => self.seat.configure(call).await,
            Kind::Plan => self.plan(call).await,
            Kind::Recorded(method) => self.record(method, call).await,
            _ => self.pass_on_and_keep_schemas(kind, call).await,
        }
    }

    async fn pass_on_and_keep_schemas(&self, kind: Kind, call: Call) -> io::Result<Reply> {
        let reply = send(&call, &*self.seat.provider().await?).await?;
        let source = self.source();
        let to_record = if self.journalled { reply.message() } else { None };
        match (kind, to_record) {
            (Kind::ResourceSchemas, Some(message)) => self.relay.recorder.resource_schemas(source, message),
            (Kind::IdentitySchemas, Some(message)) => self.relay.recorder.identity_schemas(source, message),
            _ => {}
        }
        if kind == Kind::ResourceSchemas {
            self.seat.pool.note_schema(call, &reply);
        }
        Ok(reply)
    }

    async fn plan(&self, call: Call) -> io::Result<Reply> {
        let reply = send(&call, &*self.seat.provider().await?).await?;
        self.relay.wait_at_gate().await;
        // A plan's request starts with the same fields as an apply's: the type, and the object before and after.
        let request = call.message().and_then(|message| Request::from_wire(Method::Apply, message).ok());
        if let Some(request) = request
            && request.change() == Some(Action::Create)
            && reply.message().is_some_and(is_good_plan)
        {
            tokio::select! {
                () = self.relay.creates.wait_for_turn(&request.type_name) => {}
                // The engine starts no create after that.
                () = self.relay.stops.reached(Stopping::Asked) => {}
            }
        }
        Ok(reply)
    }

    async fn record(&self, method: Method, call: Call) -> io::Result<Reply> {
        let (relay, provider) = (&self.relay, self.seat.provider().await?);
        let request = call.message().and_then(|message| Request::from_wire(method, message).ok());
        let Some(request) = request else {
            relay.recorder.give_up("a call of the engine cannot be read".to_owned());
            return send(&call, &provider).await;
        };
        if method == Method::Apply {
            return self.change(request, &call, &provider).await;
        }
        let number = relay.recorder.call(self.source(), provider.protocol, request, Vec::new());
        let reply = self.send_and_record(number, method, &call, &provider).await;
        relay.wait_at_gate().await;
        reply
    }

    async fn change(&self, request: Request, call: &Call, provider: &Rc<Provider>) -> io::Result<Reply> {
        let relay = &self.relay;
        let addresses = self.addresses_of(&request).await;
        relay.wait_at_gate().await;
        let action = request.change();
        let number = relay.recorder.call(self.source(), provider.protocol, request.clone(), addresses);
        match self.wait_for_leave_to_send(provider, &request.type_name).await {
            Ok(Some(turn)) => {
                let relay = relay.clone();
                turn.call_is_sent(number, request, move |receipt| record_receipt(&relay, receipt));
            }
            Ok(None) => {}
            Err(why) => {
                // Like an error with no object, this answer changes nothing.
                let answer = Answer { number, failed: true, not_sent: true, ..Answer::default() };
                relay.recorder.append(Record::Answer(answer));
                relay.stops.wait_until_the_engine_knows().await;
                return Ok(refusal::of_change(&why));
            }
        }
        let _in_flight = relay.stops.change_starts(provider, action);
        self.send_and_record(number, Method::Apply, call, provider).await
    }

    /// For a change whose intent has just been journalled. An error says why the change is refused. Only a change
    /// with a turn can get a receipt.
    async fn wait_for_leave_to_send(
        &self,
        provider: &Provider,
        type_name: &str,
    ) -> Result<Option<Turn>, String> {
        let relay = &self.relay;
        self.wait_for_the_store().await?;
        let mut turn = None;
        if let Some(receipts) = &provider.receipts {
            tokio::select! {
                given = receipts.wait_for_turn(type_name) => turn = given,
                () = relay.stops.reached(Stopping::Requested) => {}
            }
        }
        self.check_not_stopping()?;
        Ok(turn)
    }

    /// One address if it is certain, and otherwise several or none. Only a create needs them.
    async fn addresses_of(&self, request: &Request) -> Vec<String> {
        if request.change() != Some(Action::Create) {
            self.relay.creates.read_output();
            return Vec::new();
        }
        match self.relay.creates.address_of_call(&request.type_name).await {
            Found::Certain(address) => vec![address],
            Found::InDoubt(candidates) if candidates.len() > 1 => candidates,
            // The journal would take a lone candidate for a certain one.
            Found::InDoubt(_) => Vec::new(),
        }
    }

    fn check_not_stopping(&self) -> Result<(), String> {
        if self.relay.engine_has_ended.get() || self.relay.stops.has_reached(Stopping::Requested) {
            return Err("the run is stopping".to_owned());
        }
        Ok(())
    }

    /// The provider's source address.
    fn source(&self) -> &str {
        &self.seat.pool.installed.source
    }

    async fn send_and_record(
        &self,
        number: u64,
        method: Method,
        call: &Call,
        provider: &Provider,
    ) -> io::Result<Reply> {
        let reply = send(call, provider).await?;
        if let Some(message) = reply.message() {
            self.relay.recorder.answer(number, method, message, provider.was_told_to_stop());
        }
        Ok(reply)
    }
}

/// With a store, the receipt is stored at once: its create may go on for many minutes with no other record.
fn record_receipt(relay: &Rc<Relay>, receipt: Receipt) {
    relay.recorder.append(Record::Receipt(receipt));
    let relay = relay.clone();
    tokio::task::spawn_local(async move {
        if let Some(gate) = &relay.store_gate {
            let _ = gate.wait_until_stored().await;
        }
    });
}

async fn send(call: &Call, provider: &Provider) -> io::Result<Reply> {
    call.send(&provider.client).await.map_err(io::Error::other)
}
