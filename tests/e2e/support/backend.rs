//! A server for the `http` state backend, on loopback, with one state, its lock, and faults to switch on.

use std::sync::{Arc, Mutex, MutexGuard};
use std::thread;
use std::time::Duration;

use serde_json::Value;
use tiny_http::{Request, Response, Server};

use super::{Job, Project, State};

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

#[derive(Default)]
struct Store {
    state: Option<String>,
    lock: Option<Value>,
    fault: Fault,
    stale_state: Option<String>,
    stale_reads: usize,
    requests: Vec<String>,
    hanging: bool,
}

pub struct Backend {
    server: Arc<Server>,
    store: Arc<Mutex<Store>>,
}

impl Backend {
    pub fn start() -> Self {
        let backend = Self { server: Arc::new(Server::http("127.0.0.1:0").unwrap()), store: Arc::default() };
        let (server, store) = (backend.server.clone(), backend.store.clone());
        thread::spawn(move || {
            for request in server.incoming_requests() {
                let store = store.clone();
                thread::spawn(move || serve(request, &store));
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

    /// Whether a fault is holding an answer back.
    pub fn is_hanging(&self) -> bool {
        self.store().hanging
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

    /// Plants a lock, or breaks one.
    pub fn set_lock(&self, lock: Option<Value>) {
        self.store().lock = lock;
    }

    /// How many requests have come with this method: GET, POST, LOCK or UNLOCK.
    pub fn count(&self, method: &str) -> usize {
        self.store().requests.iter().filter(|seen| *seen == method).count()
    }

    /// Waits until the job holds the lock and tfbelay has learnt its ID, and returns the ID.
    #[track_caller]
    pub fn wait_for_known_lock(&self, project: &Project, job: &mut Job) -> String {
        job.wait_for("the lock's ID in run.json", |_| {
            self.lock_id().is_some_and(|id| project.knows_lock(&id))
        });
        self.lock_id().unwrap()
    }
}

impl Drop for Backend {
    fn drop(&mut self) {
        self.set_fault(Fault::None);
        self.server.unblock();
    }
}

fn serve(mut request: Request, store: &Mutex<Store>) {
    let mut body = String::new();
    let complete = request.as_reader().read_to_string(&mut body).is_ok();
    if !complete || request.body_length().is_some_and(|length| length != body.len()) {
        return;
    }
    let method = request.method().as_str().to_owned();
    store.lock().unwrap().requests.push(method.clone());
    let fault = store.lock().unwrap().fault;
    if let ("POST", Fault::SlowWrites(delay)) = (method.as_str(), fault) {
        thread::sleep(delay);
    }
    while method == "POST" && store.lock().unwrap().fault == Fault::HeldWrites {
        thread::sleep(Duration::from_millis(20));
    }
    let (status, answer) = store.lock().unwrap().answer(&method, body);
    while store.lock().unwrap().hanging {
        thread::sleep(Duration::from_millis(20));
    }
    // The client may have been killed.
    let _ = request.respond(Response::from_string(answer).with_status_code(status));
}

impl Store {
    fn answer(&mut self, method: &str, body: String) -> (u16, String) {
        match self.fault {
            Fault::HangOnLock => self.hanging |= method == "LOCK",
            Fault::HangAfter(0) => self.hanging = true,
            Fault::HangAfter(left) => self.fault = Fault::HangAfter(left - 1),
            _ => {}
        }
        let status = match (method, self.fault) {
            (_, Fault::Forbidden) => 403,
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
