//! A DNS server on loopback that accepts dynamic updates at once and serves them late.

use std::{
    net::{SocketAddr, UdpSocket},
    sync::{Arc, Mutex},
    thread,
    time::Duration,
};

use hickory_proto::{
    op::{Message, OpCode, ResponseCode},
    rr::{DNSClass, Record},
};

#[derive(Default)]
struct Zone {
    records: Vec<Record>,
    /// How many more queries for a record that exists are told that it does not.
    stale_answers: usize,
    updates: usize,
}

pub struct LateDns {
    address: SocketAddr,
    zone: Arc<Mutex<Zone>>,
}

impl LateDns {
    pub fn start(stale_answers: usize) -> Self {
        let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
        socket.set_read_timeout(Some(Duration::from_millis(200))).unwrap();
        let zone = Arc::new(Mutex::new(Zone { stale_answers, ..Zone::default() }));
        let (address, served) = (socket.local_addr().unwrap(), Arc::downgrade(&zone));
        thread::spawn(move || {
            let mut packet = [0; 4096];
            while let Some(zone) = served.upgrade() {
                let Ok((length, client)) = socket.recv_from(&mut packet) else { continue };
                let answer = zone.lock().unwrap().answer(Message::from_vec(&packet[..length]).unwrap());
                socket.send_to(&answer.to_vec().unwrap(), client).unwrap();
            }
        });
        Self { address, zone }
    }

    /// The `provider` block that uses this server.
    pub fn config(&self) -> String {
        format!(
            r#"provider "dns" {{
                 update {{
                   server  = "{}"
                   port    = {}
                   timeout = "60s"
                 }}
               }}"#,
            self.address.ip(),
            self.address.port()
        )
    }

    pub fn records(&self) -> usize {
        self.zone.lock().unwrap().records.len()
    }

    pub fn updates(&self) -> usize {
        self.zone.lock().unwrap().updates
    }
}

impl Zone {
    fn answer(&mut self, request: Message) -> Message {
        let mut response = Message::response(request.metadata.id, request.metadata.op_code);
        if request.metadata.op_code == OpCode::Update {
            self.updates += 1;
            // An update carries its records in the authority section. Class IN adds one.
            for record in request.authorities.into_iter().filter(|record| record.dns_class == DNSClass::IN) {
                if !self.records.contains(&record) {
                    self.records.push(record);
                }
            }
        } else {
            let name = &request.queries[0].name;
            response.answers = self.records.iter().filter(|record| record.name == *name).cloned().collect();
            if !response.answers.is_empty() && self.stale_answers > 0 {
                self.stale_answers -= 1;
                response.answers.clear();
            }
            if response.answers.is_empty() {
                response.metadata.response_code = ResponseCode::NXDomain;
            }
        }
        response.queries = request.queries;
        response
    }
}
