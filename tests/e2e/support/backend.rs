//! A server for the `http` state backend, on loopback, with one state, its lock, and faults to switch on.
//!
//! A [`Fault`] is a condition of the whole server, which lasts until the next one is set. A [`Mishap`] happens to
//! chosen requests: `backend.on_nth("LOCK", 2, Mishap::LoseReply)`. The two can be combined.

use std::{
    net::SocketAddr,
    ops::RangeInclusive,
    sync::{Arc, Mutex, MutexGuard},
    thread,
    time::Duration,
};

use serde_json::{Value, json};
use tiny_http::{Request, Response, Server};

use super::{Job, Project, State, processes::arguments_of_client};

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Fault {
    #[default]
    None,
    /// Every request gets 403, as with expired credentials.
    Forbidden,
    /// Every write gets 403.
    FailWrites,
    /// This many writes get 500, and then the fault ends.
    FailNextWrites(usize),
    /// Writes are acknowledged and thrown away.
    DropWrites,
    /// After each write, this many reads still show the state from before it.
    LateWrites(usize),
    /// Each write takes this long.
    SlowWrites(Duration),
    /// Writes take effect only when the fault ends, even if their client has gone.
    HeldWrites,
    /// Reads get 500 while nobody holds the lock.
    FailUnlockedReads,
    /// After this many more requests, the next one takes effect and its answer is held back until the fault ends.
    HangAfter(usize),
    /// The same for the next request to lock.
    HangOnLock,
}

/// What happens to one request. Those that wait do so until [`Backend::release`].
#[derive(Clone, Debug, PartialEq)]
pub enum Mishap {
    /// It has no effect, and gets this status and body.
    Fail(u16, &'static str),
    /// It takes effect, and gets 502, as from a proxy that lost the answer.
    LoseReply,
    /// It waits, never takes effect, and gets 504 in the end.
    Hang,
    /// It waits, and then takes effect and is answered, even if its client has gone.
    ArriveLate,
    /// It takes effect at once, and its answer waits.
    AnswerLate,
    /// It is served as usual after this long.
    Delay(Duration),
    /// Just before it is served, the lock passes to this holder. See [`Backend::rival_lock`].
    HolderChanges(Value),
}

/// A mishap, and the requests that it is for.
struct Rule {
    method: &'static str,
    /// Which requests of that method, counted from 1 since the server started.
    numbers: RangeInclusive<usize>,
    mishap: Mishap,
}

#[derive(Default)]
struct Store {
    state: Option<String>,
    lock: Option<Value>,
    fault: Fault,
    stale_state: Option<String>,
    stale_reads: usize,
    requests: Vec<String>,
    /// Counted only while a rule is for them, since it takes time to find a request's process.
    pulls: usize,
    hanging: bool,
    rules: Vec<Rule>,
    /// How many requests a mishap is keeping waiting.
    waiting: usize,
    /// How many times the test has called `release`.
    releases: usize,
    writes_need_lock_id: bool,
    unlocks_need_lock_id: bool,
}

pub struct Backend {
    server: Arc<Server>,
    store: Arc<Mutex<Store>>,
}

impl Backend {
    pub fn start() -> Self {
        let backend = Self { server: Arc::new(Server::http("127.0.0.1:0").unwrap()), store: Arc::default() };
        let (server, store) = (backend.server.clone(), backend.store.clone());
        let address = server.server_addr().to_ip().unwrap();
        thread::spawn(move || {
            for request in server.incoming_requests() {
                let store = store.clone();
                thread::spawn(move || serve(request, address, &store));
            }
        });
        backend
    }

    pub fn url(&self) -> String {
        format!("http://{}/state", self.server.server_addr())
    }

    /// The `terraform` block that uses this server, and does not retry.
    pub fn config(&self) -> String {
        let url = self.url();
        format!(
            r#"terraform {{
                 backend "http" {{
                   address        = "{url}"
                   lock_address   = "{url}"
                   unlock_address = "{url}"
                   retry_max      = 0
                 }}
               }}"#
        )
    }

    fn store(&self) -> MutexGuard<'_, Store> {
        self.store.lock().unwrap()
    }

    pub fn set_fault(&self, fault: Fault) {
        let mut store = self.store();
        (store.fault, store.hanging) = (fault, false);
    }

    /// The next request with this method (GET, POST, LOCK or UNLOCK) meets the mishap. The method PULL stands
    /// for a GET from a `state pull`, which tfbelay may run at the same time as the engine.
    pub fn on_next(&self, method: &'static str, mishap: Mishap) {
        self.on_nth(method, 1, mishap);
    }

    /// The `nth` request from now with this method meets the mishap. The next one is number 1.
    pub fn on_nth(&self, method: &'static str, nth: usize, mishap: Mishap) {
        self.add_rule(method, nth..=nth, mishap);
    }

    /// The `nth` request from now with this method meets the mishap, and so do all after it, until
    /// [`Self::release`].
    pub fn from_nth(&self, method: &'static str, nth: usize, mishap: Mishap) {
        self.add_rule(method, nth..=usize::MAX, mishap);
    }

    fn add_rule(&self, method: &'static str, from_now: RangeInclusive<usize>, mishap: Mishap) {
        assert!(
            ["GET", "POST", "LOCK", "UNLOCK", "PULL"].contains(&method),
            "the engine never sends {method}"
        );
        assert!(*from_now.start() > 0, "requests are counted from 1");
        let mut store = self.store();
        let seen = store.count(method);
        let numbers = seen + from_now.start()..=seen.saturating_add(*from_now.end());
        store.rules.push(Rule { method, numbers, mishap });
    }

    /// Lets the waiting requests go on, and cancels the mishaps that are still to come.
    pub fn release(&self) {
        let mut store = self.store();
        store.rules.clear();
        store.releases += 1;
    }

    /// From now on, while the lock is held, a write that does not carry its ID gets 409, as on GitLab.
    pub fn demand_lock_id_to_write(&self) {
        self.store().writes_need_lock_id = true;
    }

    /// From now on, while the lock is held, an unlock that does not carry its ID gets 409.
    pub fn demand_lock_id_to_unlock(&self) {
        self.store().unlocks_need_lock_id = true;
    }

    /// The lock info of another job, for [`Self::set_lock`] and [`Mishap::HolderChanges`].
    pub fn rival_lock(id: &str) -> Value {
        json!({
            "ID": id, "Operation": "OperationTypeApply", "Info": "", "Who": "rival@elsewhere",
            "Version": "1.15.5", "Created": jiff::Timestamp::now().to_string(), "Path": "",
        })
    }

    /// Whether a fault or a mishap is keeping a request waiting.
    pub fn is_hanging(&self) -> bool {
        let store = self.store();
        store.hanging || store.waiting > 0
    }

    #[track_caller]
    pub fn wait_until_hanging(&self, job: &mut Job) {
        job.wait_for("a request that hangs", |_| self.is_hanging());
    }

    /// The stored bytes, which may be encrypted.
    pub fn raw_state(&self) -> Option<String> {
        self.store().state.clone()
    }

    #[track_caller]
    pub fn state(&self) -> State {
        self.raw_state().as_deref().map(State::parse).unwrap_or_default()
    }

    /// The holder's lock info: `ID`, `Who`, `Operation`, `Created` and so on.
    pub fn lock(&self) -> Option<Value> {
        self.store().lock.clone()
    }

    pub fn lock_id(&self) -> Option<String> {
        Some(self.lock()?["ID"].as_str()?.into())
    }

    pub fn set_state(&self, state: Option<String>) {
        self.store().state = state;
    }

    /// Plants a lock, or breaks one.
    pub fn set_lock(&self, lock: Option<Value>) {
        self.store().lock = lock;
    }

    /// How many requests have come with this method: GET, POST, LOCK or UNLOCK.
    pub fn count(&self, method: &str) -> usize {
        self.store().count(method)
    }

    /// The method of every request so far, in order.
    pub fn requests(&self) -> Vec<String> {
        self.store().requests.clone()
    }

    /// Waits until the job holds the lock and tfbelay has learnt its ID, and returns the ID.
    #[track_caller]
    pub fn wait_for_known_lock(&self, project: &Project, job: &mut Job) -> String {
        job.wait_for("the lock's ID in the run directory", |_| {
            self.lock_id().is_some_and(|id| project.knows_lock(&id))
        });
        self.lock_id().unwrap()
    }
}

impl Drop for Backend {
    fn drop(&mut self) {
        self.set_fault(Fault::None);
        self.release();
        self.server.unblock();
    }
}

fn serve(mut request: Request, server: SocketAddr, store: &Mutex<Store>) {
    let mut body = String::new();
    let complete = request.as_reader().read_to_string(&mut body).is_ok();
    if !complete || request.body_length().is_some_and(|length| length != body.len()) {
        return;
    }
    let method = request.method().as_str().to_owned();
    let lock_id = match request.url().split_once("ID=") {
        Some((_, id)) => Some(id.to_owned()),
        None if method == "UNLOCK" => id_in(&body),
        None => None,
    };
    let call = Call { method, lock_id, body };
    let watches_pulls = store.lock().unwrap().rules.iter().any(|rule| rule.method == "PULL");
    let is_pull = watches_pulls
        && arguments_of_client(*request.remote_addr().unwrap(), server).contains(&"pull".into());
    let (mishap, releases) = store.lock().unwrap().admit(&call.method, is_pull);
    let wait_for_release = || {
        store.lock().unwrap().waiting += 1;
        sleep_while(|| store.lock().unwrap().releases == releases);
        store.lock().unwrap().waiting -= 1;
    };
    let (status, answer) = match mishap {
        None => carry_out(call, store),
        Some(Mishap::Fail(status, body)) => (status, body.to_owned()),
        Some(Mishap::LoseReply) => {
            carry_out(call, store);
            (502, String::new())
        }
        Some(Mishap::Hang) => {
            wait_for_release();
            (504, String::new())
        }
        Some(Mishap::ArriveLate) => {
            wait_for_release();
            carry_out(call, store)
        }
        Some(Mishap::AnswerLate) => {
            let answer = carry_out(call, store);
            wait_for_release();
            answer
        }
        Some(Mishap::Delay(delay)) => {
            thread::sleep(delay);
            carry_out(call, store)
        }
        Some(Mishap::HolderChanges(holder)) => {
            store.lock().unwrap().lock = Some(holder);
            carry_out(call, store)
        }
    };
    // The client may have been killed.
    let _ = request.respond(Response::from_string(answer).with_status_code(status));
}

struct Call {
    method: String,
    /// The lock that the client says it holds.
    lock_id: Option<String>,
    body: String,
}

fn id_in(lock_info: &str) -> Option<String> {
    let info: Value = serde_json::from_str(lock_info).ok()?;
    Some(info["ID"].as_str()?.to_owned())
}

fn sleep_while(condition: impl Fn() -> bool) {
    while condition() {
        thread::sleep(Duration::from_millis(20));
    }
}

/// Serves a call under the server's current [`Fault`].
fn carry_out(call: Call, store: &Mutex<Store>) -> (u16, String) {
    if call.method == "POST" {
        let fault = store.lock().unwrap().fault;
        if let Fault::SlowWrites(delay) = fault {
            thread::sleep(delay);
        }
        sleep_while(|| store.lock().unwrap().fault == Fault::HeldWrites);
    }
    let answer = store.lock().unwrap().answer(call);
    sleep_while(|| store.lock().unwrap().hanging);
    answer
}

impl Store {
    fn count(&self, method: &str) -> usize {
        if method == "PULL" {
            return self.pulls;
        }
        self.requests.iter().filter(|seen| *seen == method).count()
    }

    /// Counts a request. Returns its mishap, and how many releases came before it.
    fn admit(&mut self, method: &str, is_pull: bool) -> (Option<Mishap>, usize) {
        self.requests.push(method.to_owned());
        self.pulls += usize::from(is_pull);
        let is_for_it = |rule: &Rule| rule.method == method || (is_pull && rule.method == "PULL");
        let rule =
            self.rules.iter().find(|rule| is_for_it(rule) && rule.numbers.contains(&self.count(rule.method)));
        (rule.map(|rule| rule.mishap.clone()), self.releases)
    }

    fn answer(&mut self, Call { method, lock_id, body }: Call) -> (u16, String) {
        let method = method.as_str();
        let is_stranger = self.lock.as_ref().is_some_and(|lock| lock["ID"].as_str() != lock_id.as_deref());
        let needs_id = (method == "POST" && self.writes_need_lock_id)
            || (method == "UNLOCK" && self.unlocks_need_lock_id);
        match self.fault {
            Fault::HangOnLock => self.hanging |= method == "LOCK",
            Fault::HangAfter(0) => self.hanging = true,
            Fault::HangAfter(left) => self.fault = Fault::HangAfter(left - 1),
            _ => {}
        }
        let status = match (method, self.fault) {
            (_, Fault::Forbidden) => 403,
            _ if needs_id && is_stranger => 409,
            ("GET", Fault::FailUnlockedReads) if self.lock.is_none() => 500,
            ("GET", _) => return self.read().map_or((404, String::new()), |state| (200, state)),
            ("POST", _) => self.write(body),
            ("LOCK", _) => match &self.lock {
                Some(holder) => return (423, holder.to_string()),
                None => {
                    self.lock = serde_json::from_str(&body).ok();
                    200
                }
            },
            // Terraform's force-unlock sends no ID, so a server cannot protect anyone's lock: tfbelay has to.
            ("UNLOCK", _) => {
                self.lock = None;
                200
            }
            _ => 405,
        };
        (status, String::new())
    }

    fn read(&mut self) -> Option<String> {
        if self.stale_reads == 0 {
            return self.state.clone();
        }
        self.stale_reads -= 1;
        self.stale_state.clone()
    }

    fn write(&mut self, state: String) -> u16 {
        match self.fault {
            Fault::FailWrites => return 403,
            Fault::FailNextWrites(left @ 1..) => {
                self.fault = Fault::FailNextWrites(left - 1);
                return 500;
            }
            Fault::DropWrites => return 200,
            Fault::LateWrites(reads) => (self.stale_state, self.stale_reads) = (self.state.take(), reads),
            _ => {}
        }
        self.state = Some(state);
        200
    }
}
