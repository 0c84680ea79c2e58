//! One test's own door to a shared server or a mock, where that test can refuse or hold requests.

use std::{
    io::{self, BufReader, Read, Write},
    net::{SocketAddr, TcpListener, TcpStream},
    sync::{Arc, Condvar, Mutex},
    thread,
};

use super::{Request, Response, tls};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Verdict {
    Pass,
    /// Answers 403, as to expired credentials. The clouds' clients would retry a 5xx for minutes.
    Refuse,
    /// Does not answer until the rule changes, and then hangs up. The server never sees the request.
    Hold,
}

type Rule = Box<dyn FnMut(&Request) -> Verdict + Send>;
type Answer = Box<dyn Fn(&Request) -> io::Result<Response> + Send + Sync>;

/// One port takes plain HTTP, TLS, and a proxy's `CONNECT`. It answers a tunnel's requests itself, whatever
/// host they name, so nothing leaves the machine.
pub struct Front {
    address: SocketAddr,
    shared: Arc<Shared>,
}

struct Shared {
    answer: Answer,
    door: Mutex<Door>,
    rule_changed: Condvar,
}

#[derive(Default)]
struct Door {
    rule: Option<Rule>,
    holding: bool,
    closed: bool,
    seen: Vec<Request>,
}

impl Front {
    /// `answer` is a mock, or sends the request on to a real server.
    pub fn start(answer: impl Fn(&Request) -> io::Result<Response> + Send + Sync + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let shared =
            Shared { answer: Box::new(answer), door: Mutex::default(), rule_changed: Condvar::new() };
        let front = Self { address: listener.local_addr().unwrap(), shared: Arc::new(shared) };
        let shared = front.shared.clone();
        thread::spawn(move || {
            for stream in listener.incoming().flatten().take_while(|_| !shared.door.lock().unwrap().closed) {
                let shared = shared.clone();
                // A connection ends in an error when its client hangs up or is killed.
                thread::spawn(move || shared.serve_connection(stream));
            }
        });
        front
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    pub fn set_rule(&self, rule: impl FnMut(&Request) -> Verdict + Send + 'static) {
        let mut door = self.shared.door.lock().unwrap();
        door.rule = Some(Box::new(rule));
        door.holding = false;
        self.shared.rule_changed.notify_all();
    }

    pub fn pass_everything(&self) {
        self.set_rule(|_| Verdict::Pass);
    }

    pub fn is_holding(&self) -> bool {
        self.shared.door.lock().unwrap().holding
    }

    /// The requests that have come since the last call.
    pub fn take_requests(&self) -> Vec<Request> {
        std::mem::take(&mut self.shared.door.lock().unwrap().seen)
    }
}

impl Drop for Front {
    fn drop(&mut self) {
        self.pass_everything();
        self.shared.door.lock().unwrap().closed = true;
        // Wakes the thread that accepts connections.
        let _ = TcpStream::connect(self.address);
    }
}

impl Shared {
    fn serve_connection(&self, mut stream: TcpStream) -> io::Result<()> {
        const TLS_HANDSHAKE: u8 = 0x16;
        stream.set_nodelay(true)?;
        let mut first_byte = [0];
        stream.peek(&mut first_byte)?;
        match first_byte[0] {
            TLS_HANDSHAKE => self.serve_requests(tls::accept(stream)),
            // No other method starts with this letter.
            b'C' => {
                Request::read(&mut BufReader::new(&stream))?;
                stream.write_all(b"HTTP/1.1 200 OK\r\n\r\n")?;
                self.serve_requests(tls::accept(stream))
            }
            _ => self.serve_requests(stream),
        }
    }

    fn serve_requests(&self, stream: impl Read + Write) -> io::Result<()> {
        let mut stream = BufReader::new(stream);
        loop {
            let request = Request::read(&mut stream)?;
            let response = match self.judge(&request) {
                Verdict::Pass => (self.answer)(&request)?,
                Verdict::Refuse => Response::new(403, ""),
                Verdict::Hold => return Ok(()),
            };
            response.write(stream.get_mut())?;
        }
    }

    /// Returns `Hold` only when the hold is over.
    fn judge(&self, request: &Request) -> Verdict {
        let mut door = self.door.lock().unwrap();
        door.seen.push(request.clone());
        let verdict = door.rule.as_mut().map_or(Verdict::Pass, |rule| rule(request));
        if verdict == Verdict::Hold {
            door.holding = true;
            drop(self.rule_changed.wait_while(door, |door| door.holding).unwrap());
        }
        verdict
    }
}
