//! A holder, its rescuers, a store and their clocks, all simulated around the real rules. Requests
//! and replies are delayed and lost, machines freeze, and each clock has its own offset and speed.

use super::*;
use proptest::prelude::*;
use std::collections::BTreeMap;

const LEASE: Duration = Duration::from_secs(16);
const STEP: Duration = Duration::from_millis(250);
const STEPS: u32 = 800;
/// A machine asks again if it has had no reply after this long.
const PATIENCE: Duration = Duration::from_secs(4);

#[derive(Clone, Copy)]
struct Stored {
    writer: usize,
    written: Duration,
    closed: bool,
}

#[derive(Clone, Copy)]
enum Message {
    Look,
    Lease { request: Request, closing: bool },
    Delete(u64),
}

#[derive(Clone, Copy)]
enum Reply {
    Last { number: u64, age: Duration, claimable: bool },
    Lease(Answer),
    Done,
}

/// Where a message is on its way. The times are true times.
struct InFlight {
    from: usize,
    ticket: u32,
    message: Message,
    arrives: Duration,
}

enum Role {
    Watching(Option<Silence>),
    Writing {
        lease: Lease,
        pieces_left: u32,
    },
    /// These pieces are still to be deleted, from the end of the list.
    Deleting(Vec<u64>),
    Gone,
}

struct Machine {
    role: Role,
    offset: Duration,
    speed: f64,
    frozen_until: Duration,
    ticket: u32,
    /// When the request that it waits for was sent, by its own clock.
    waiting_since: Option<Duration>,
    reply: Option<(Duration, Reply)>,
}

impl Machine {
    fn clock(&self, time: Duration) -> Duration {
        self.offset + time.mul_f64(self.speed)
    }

    /// Whether it would write the state if it ran now.
    fn may_write(&self, time: Duration) -> bool {
        matches!(&self.role, Role::Writing { lease, .. } if lease.standing(self.clock(time)) <= Standing::Lapsing)
    }

    fn hear(&mut self, reply: Reply, sent: Duration, now: Duration, random: &mut fastrand::Rng) {
        match (&mut self.role, reply) {
            (Role::Watching(silence), Reply::Last { number, age, claimable }) => {
                if !claimable {
                    *silence = None;
                } else if silence.is_none_or(|silence| silence.last != number) {
                    let uses_store_clock = random.bool();
                    *silence =
                        Some(Silence::seen(number, if uses_store_clock { age } else { Duration::ZERO }, now));
                }
            }
            (Role::Writing { lease, pieces_left }, Reply::Lease(answer)) => {
                let stored = lease.answer(answer, sent, now);
                if answer == Answer::No {
                    self.role = Role::Watching(None);
                } else if stored && *pieces_left > 0 {
                    *pieces_left -= 1;
                } else if stored {
                    let closing = lease.next_number() - 1;
                    let mut order: Vec<u64> = (0..closing).collect();
                    random.shuffle(&mut order);
                    order.insert(0, closing);
                    self.role = Role::Deleting(order);
                }
            }
            (Role::Deleting(order), Reply::Done) => drop(order.pop()),
            _ => {}
        }
    }

    fn next_message(&mut self, now: Duration, random: &mut fastrand::Rng) -> Option<Message> {
        if let Role::Watching(Some(silence)) = self.role
            && silence.remaining(LEASE, now).is_zero()
        {
            self.role = Role::Writing {
                lease: Lease::starting_at(silence.last + 1, LEASE),
                pieces_left: random.u32(1..4),
            };
        }
        match &mut self.role {
            Role::Watching(_) => Some(Message::Look),
            Role::Writing { lease, pieces_left }
                if lease.renewal_is_due(now) || lease.first_sent.is_some() =>
            {
                Some(Message::Lease { request: lease.request(now), closing: *pieces_left == 0 })
            }
            Role::Deleting(order) => order.last().copied().map(Message::Delete),
            Role::Writing { .. } | Role::Gone => None,
        }
    }
}

fn serve(pieces: &mut BTreeMap<u64, Stored>, from: usize, message: Message, time: Duration) -> Reply {
    // The store's clock has an offset of its own, and whole seconds.
    let clock = Duration::from_secs((time + Duration::from_millis(987_654)).as_secs());
    let has_first = pieces.contains_key(&0);
    let yes_if = |condition| Reply::Lease(if condition { Answer::Yes } else { Answer::No });
    match message {
        Message::Look => match pieces.last_key_value() {
            Some((&number, last)) => {
                Reply::Last { number, age: clock - last.written, claimable: has_first && !last.closed }
            }
            None => Reply::Last { number: 0, age: Duration::ZERO, claimable: false },
        },
        Message::Lease { request: Request::Create(number), closing } => match pieces.get(&number) {
            Some(piece) if piece.writer == from => Reply::Lease(Answer::AlreadyOurs),
            Some(_) => Reply::Lease(Answer::No),
            // The look for the piece before is left out: with clocks that run, the rules must be safe without it.
            None => {
                pieces.insert(number, Stored { writer: from, written: clock, closed: closing });
                Reply::Lease(Answer::Yes)
            }
        },
        Message::Lease { request: Request::Verify(number), .. } => {
            yes_if(has_first && pieces.last_key_value().is_some_and(|(last, _)| *last == number))
        }
        Message::Delete(number) => {
            pieces.remove(&number);
            Reply::Done
        }
    }
}

#[derive(Default)]
struct History {
    /// The machines that have had the right to write, in order.
    writers: Vec<usize>,
    overlapped: bool,
}

/// `trouble` is the share of messages that are lost or long delayed. `drift` is the most by which
/// a clock's speed is wrong.
fn simulate(seed: u64, trouble: f64, drift: f64, holder_dies: bool) -> History {
    let mut random = fastrand::Rng::with_seed(seed);
    let mut machines: Vec<Machine> = (0..6)
        .map(|_| Machine {
            role: Role::Watching(None),
            offset: Duration::from_secs(random.u64(..1_000_000)),
            speed: 1.0 + drift * (2.0 * random.f64() - 1.0),
            frozen_until: Duration::ZERO,
            ticket: 0,
            waiting_since: None,
            reply: None,
        })
        .collect();
    // Piece 0 is there from the start. A late copy of it would begin a new, empty run.
    let mut pieces = BTreeMap::new();
    let mut lease = Lease::starting_at(0, LEASE);
    let start = machines[0].clock(Duration::ZERO);
    serve(&mut pieces, 0, Message::Lease { request: lease.request(start), closing: false }, Duration::ZERO);
    lease.answer(Answer::Yes, start, start);
    machines[0].role = Role::Writing { lease, pieces_left: u32::MAX };

    let death = random.u32(1..STEPS / 4);
    let delay = |random: &mut fastrand::Rng| match random.f64() {
        luck if luck < trouble / 2.0 => STEP * STEPS,
        luck if luck < trouble => (LEASE * 3).mul_f64(random.f64()),
        _ => STEP * random.u32(..3),
    };
    let (mut network, mut history) = (Vec::<InFlight>::new(), History::default());
    for step in 0..STEPS {
        let time = STEP * step;
        if holder_dies && step == death {
            machines[0].role = Role::Gone;
        }
        random.shuffle(&mut network);
        for flight in network.extract_if(.., |flight| flight.arrives <= time) {
            let reply = serve(&mut pieces, flight.from, flight.message, time);
            if machines[flight.from].ticket == flight.ticket {
                machines[flight.from].reply = Some((time + delay(&mut random), reply));
            }
        }
        for (from, machine) in machines.iter_mut().enumerate() {
            if random.f64() < trouble / 50.0 {
                machine.frozen_until = time + (LEASE * 3).mul_f64(random.f64());
            }
            if machine.frozen_until > time {
                continue;
            }
            let now = machine.clock(time);
            if let Some((_, reply)) = machine.reply.take_if(|(arrives, _)| *arrives <= time)
                && let Some(sent) = machine.waiting_since.take()
            {
                machine.hear(reply, sent, now, &mut random);
            }
            if machine.waiting_since.is_none_or(|sent| now > sent + PATIENCE)
                && let Some(message) = machine.next_message(now, &mut random)
            {
                machine.ticket += 1;
                (machine.waiting_since, machine.reply) = (Some(now), None);
                network.push(InFlight {
                    from,
                    ticket: machine.ticket,
                    message,
                    arrives: time + delay(&mut random),
                });
            }
        }
        let writers: Vec<usize> =
            (0..machines.len()).filter(|index| machines[*index].may_write(time)).collect();
        history.overlapped |= writers.len() > 1;
        history.writers.extend(writers);
        history.writers.dedup();
    }
    history
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn there_are_never_two_writers(seed: u64, trouble in 0.0..0.6, holder_dies: bool) {
        prop_assert!(!simulate(seed, trouble, 0.05, holder_dies).overlapped);
    }

    #[test]
    fn with_a_sound_network_a_live_holder_is_left_alone_and_a_dead_one_gets_one_rescuer(seed: u64, dies: bool) {
        let history = simulate(seed, 0.0, 0.05, dies);
        prop_assert_eq!(history.writers.len(), if dies { 2 } else { 1 });
    }
}

/// This shows that the simulation can find a fault at all.
#[test]
fn clocks_whose_speeds_differ_by_more_than_the_margin_do_give_two_writers() {
    assert!((0..200).any(|seed| simulate(seed, 0.3, 0.5, false).overlapped));
}
