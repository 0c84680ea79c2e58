//! What happens to each call of an engine. Most pass through untouched.

use super::{
    control::FromRelay,
    grpc::{self, Call, Reply, Responder},
    pool::Seat,
    provider::Provider,
    refusal,
    state::Relay,
    stops::Stopping,
};
use crate::{
    engine::output::Action,
    journal::{
        Answer, Method, Record, Request,
        format::wire::{SchemasReply, is_good_plan},
    },
};
use h2::RecvStream;
use prost::Message;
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
        "ApplyResourceChange" => Kind::Recorded(Method::Apply),
        "ReadResource" => Kind::Recorded(Method::Read),
        "UpgradeResourceState" => Kind::Recorded(Method::UpgradeState),
        "ImportResourceState" => Kind::Recorded(Method::Import),
        "MoveResourceState" => Kind::Recorded(Method::Move),
        "InvokeAction" => Kind::InvokeAction,
        "OpenEphemeralResource" => Kind::OpenEphemeral,
        "CloseEphemeralResource" => Kind::CloseEphemeral,
        _ => Kind::Other,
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
            let reply = self.answer(kind, call).await;
            return reply.unwrap_or_else(|error| grpc::unavailable(&error)).deliver(responder);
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
        let must_wait = is_own_action || (is_others_change && self.relay.setup.write_ahead);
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
        self.check_not_stopping()?;
        // A store that hangs must not keep the engine from saving.
        self.relay
            .stops
            .unless(Stopping::Requested, self.relay.recorder.wait_until_stored())
            .await
            .transpose()?;
        self.check_not_stopping()
    }

    async fn answer(&self, kind: Kind, call: Call) -> io::Result<Reply> {
        match kind {
            Kind::Shutdown => {
                self.seat.retire();
                Ok(Reply::with_message(&[]))
            }
            Kind::Stop if self.journalled => {
                self.relay.stops.engine_asked();
                Ok(Reply::with_message(&[]))
            }
            Kind::CheckSettings => {
                self.seat.settings.replace(call.message());
                self.relay.retire_forerunner_of(&self.seat);
                self.seat.send(&call).await
            }
            Kind::Configure => self.seat.configure(call).await,
            Kind::ResourceSchemas => self.resource_schemas(call).await,
            Kind::IdentitySchemas => {
                let reply = self.seat.send(&call).await?;
                if let Some(message) = reply.message() {
                    self.relay.recorder.identity_schemas(self.source(), message);
                }
                Ok(reply)
            }
            Kind::Plan => self.plan(call).await,
            Kind::Recorded(method) => self.record(method, call).await,
            _ => self.seat.send(&call).await,
        }
    }

    async fn resource_schemas(&self, call: Call) -> io::Result<Reply> {
        let reply = self.seat.send(&call).await?;
        let schemas = reply.message().and_then(|message| SchemasReply::decode(message).ok());
        let is_optional = schemas.as_ref().is_some_and(|it| it.capabilities.schema_call_is_optional);
        self.seat.pool.note_schema(call, is_optional, reply.message().unwrap_or_default().len());
        if self.journalled && reply.message().is_some() {
            self.relay.recorder.resource_schemas(self.source(), schemas);
        }
        Ok(reply)
    }

    async fn plan(&self, call: Call) -> io::Result<Reply> {
        let reply = self.seat.send(&call).await?;
        self.relay.wait_at_gate().await;
        // A plan's request starts with the same fields as an apply's: the type, and the object before and after.
        if let Some(request) = request_of(Method::Apply, &call)
            && request.change() == Some(Action::Create)
            && reply.message().is_some_and(is_good_plan)
        {
            // The engine starts no create once it has asked its providers to stop.
            self.relay
                .stops
                .unless(Stopping::Asked, self.relay.creates.wait_for_turn(&request.type_name))
                .await;
        }
        Ok(reply)
    }

    async fn record(&self, method: Method, call: Call) -> io::Result<Reply> {
        let (relay, provider) = (&self.relay, self.seat.provider().await?);
        let Some(request) = request_of(method, &call) else {
            relay.recorder.give_up("a call of the engine cannot be read".to_owned());
            return call.send(&provider.client).await;
        };
        let Some(action) = request.change() else {
            let number = relay.recorder.call(self.source(), provider.protocol, request, Vec::new());
            let reply = self.send_and_record(number, method, &call, &provider).await;
            relay.wait_at_gate().await;
            return reply;
        };

        let addresses = relay.creates.addresses_of_call(action, &request.type_name).await;
        relay.wait_at_gate().await;
        let number = relay.recorder.call(self.source(), provider.protocol, request.clone(), addresses);
        if let Err(why) = self.wait_for_leave_to_send(&provider, number, request).await {
            // Like an error with no object, this answer changes nothing.
            let answer = Answer { number, failed: true, not_sent: true, ..Answer::default() };
            relay.recorder.append(Record::Answer(answer));
            relay.stops.wait_until_the_engine_knows().await;
            return Ok(refusal::of_change(&why));
        }
        let in_flight = relay.stops.change_starts(number, &provider, action);
        self.tell_of_creates();
        let reply = self.send_and_record(number, method, &call, &provider).await;
        drop(in_flight);
        self.tell_of_creates();
        reply
    }

    /// The supervisor stops a run that the store denies only if it is creating nothing.
    fn tell_of_creates(&self) {
        if self.relay.setup.write_ahead {
            self.relay.outbox.send(FromRelay::Creating(self.relay.stops.has_create_in_flight()));
        }
    }

    /// For a change whose intent has just been journalled. An error says why the change is refused.
    async fn wait_for_leave_to_send(
        &self,
        provider: &Provider,
        number: u64,
        request: Request,
    ) -> Result<(), String> {
        self.wait_for_the_store().await?;
        let Some(receipts) = &provider.receipts else { return Ok(()) };
        let turn =
            self.relay.stops.unless(Stopping::Requested, receipts.wait_for_turn(&request.type_name)).await;
        self.check_not_stopping()?;
        if let Some(turn) = turn.flatten() {
            receipts.clone().call_is_sent(turn, number, request);
        }
        Ok(())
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
        to: &Provider,
    ) -> io::Result<Reply> {
        let reply = call.send(&to.client).await?;
        if let Some(message) = reply.message() {
            self.relay.recorder.answer(number, method, message, to.was_told_to_stop.get());
        }
        Ok(reply)
    }
}

fn request_of(method: Method, call: &Call) -> Option<Request> {
    Request::from_wire(method, call.message()?).ok()
}
