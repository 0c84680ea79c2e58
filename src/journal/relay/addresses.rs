//! Works out which object a create is for. The call has a type and no address, but the engine prints
//! `ADDRESS: Creating...` between the plan's reply and the call. No I/O here: `creates.rs` drives it.

use crate::engine::address::type_of;
use std::collections::{HashMap, HashSet};

#[derive(Default)]
pub struct Addresses {
    /// The engine writes straight to the file that is read, so a call's line is there before the call.
    /// Through a terminal or a wrapper's pipe it may come later.
    pub lines_come_first: bool,
    /// The addresses that the plan creates. Empty if a wrapper has hidden the plan.
    planned: HashSet<String>,
    /// The creates that have started and not finished. Further lines about them say "Still creating".
    seen: HashSet<String>,
    by_type: HashMap<String, OfType>,
}

#[derive(Default)]
struct OfType {
    /// Lines that no call has been matched with.
    unmatched: Vec<String>,
    /// How many of those belong to calls that have come, without its being known which.
    taken_in_doubt: usize,
    replies: usize,
    lines: usize,
    calls: usize,
    /// A call came whose plan was not counted, so the counts prove nothing.
    miscounted: bool,
}

impl Addresses {
    pub fn reply_released(&mut self, type_name: &str) {
        self.of_type(type_name).replies += 1;
    }

    pub fn create_planned(&mut self, address: &str) {
        // No create starts before the plan, so the lines so far were part of an id that a refresh printed.
        if self.planned.is_empty() {
            self.seen.clear();
            for of_type in self.by_type.values_mut() {
                of_type.unmatched.clear();
                of_type.lines = 0;
            }
        }
        self.planned.insert(address.to_owned());
    }

    /// A line about an address that the plan does not create is not the engine's, but part of an id or a message.
    pub fn create_printed(&mut self, address: &str) {
        let is_in_plan = self.planned.is_empty() || self.planned.contains(address);
        if is_in_plan && self.seen.insert(address.to_owned()) {
            let of_type = self.of_type(&type_of(address));
            of_type.lines += 1;
            of_type.unmatched.push(address.to_owned());
        }
    }

    /// Its call has been and gone, so it is no candidate for a later one.
    pub fn completion_printed(&mut self, address: &str) {
        self.seen.remove(address);
        let of_type = self.of_type(&type_of(address));
        if let Some(index) = of_type.unmatched.iter().position(|other| other == address) {
            of_type.unmatched.remove(index);
            of_type.taken_in_doubt = of_type.taken_in_doubt.saturating_sub(1);
        }
    }

    /// Whether the line of a call that comes now is surely among those that have been read.
    pub fn has_every_line(&self, type_name: &str) -> bool {
        let all_counted = |of_type: &OfType| {
            !of_type.miscounted && of_type.calls < of_type.replies && of_type.lines >= of_type.replies
        };
        self.lines_come_first || self.by_type.get(type_name).is_some_and(all_counted)
    }

    /// Matches a call that has just come with its line. Returns one address if it is certain, and otherwise several
    /// or none.
    pub fn match_call(&mut self, type_name: &str) -> Vec<String> {
        let has_every_line = self.has_every_line(type_name);
        let of_type = self.of_type(type_name);
        of_type.calls += 1;
        of_type.miscounted |= of_type.calls > of_type.replies;
        if has_every_line && of_type.unmatched.len() == 1 && of_type.taken_in_doubt == 0 {
            return std::mem::take(&mut of_type.unmatched);
        }
        let candidates = of_type.unmatched.clone();
        of_type.taken_in_doubt += 1;
        if has_every_line && of_type.taken_in_doubt >= of_type.unmatched.len() {
            of_type.unmatched.clear();
            of_type.taken_in_doubt = 0;
        }
        // The journal would take a lone candidate for a certain one.
        if candidates.len() > 1 { candidates } else { Vec::new() }
    }

    fn of_type(&mut self, type_name: &str) -> &mut OfType {
        self.by_type.entry(type_name.to_owned()).or_default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;
    use std::collections::VecDeque;

    fn direct() -> Addresses {
        Addresses { lines_come_first: true, ..Addresses::default() }
    }

    #[test]
    fn one_create_of_a_type_at_a_time_is_certain() {
        let mut addresses = direct();
        for address in [r#"module.m["a.b"].x_y.z["c.d"]"#, "x_y.z[1]"] {
            addresses.reply_released("x_y");
            addresses.create_printed("other_type.z");
            addresses.create_printed(address);
            assert_eq!(addresses.match_call("x_y"), [address]);
            // "Still creating".
            addresses.create_printed(address);
        }
    }

    #[test]
    fn two_at_once_are_both_in_doubt_and_the_next_is_certain_again() {
        let mut addresses = direct();
        let both = ["x.a", "x.b"].map(String::from).to_vec();
        both.iter().for_each(|address| addresses.create_printed(address));
        assert_eq!(addresses.match_call("x"), both);
        assert_eq!(addresses.match_call("x"), both);
        addresses.create_printed("x.c");
        assert_eq!(addresses.match_call("x"), ["x.c"]);
    }

    #[test]
    fn a_false_line_neither_takes_a_call_nor_hides_the_true_line() {
        let mut addresses = direct();
        addresses.create_printed("x.before_the_plan");
        addresses.create_planned("x.a");
        addresses.create_printed("x.not_planned");
        addresses.create_printed("x.a");
        addresses.completion_printed("x.a");
        addresses.create_printed("x.a");
        assert_eq!(addresses.match_call("x"), ["x.a"]);
    }

    #[test]
    fn a_line_that_may_be_late_is_awaited() {
        let mut addresses = Addresses::default();
        addresses.reply_released("x");
        assert!(!addresses.has_every_line("x"));
        addresses.create_printed("x.a");
        assert_eq!(addresses.match_call("x"), ["x.a"]);
    }

    proptest! {
        #![proptest_config(crate::seeded())]
        /// Each create goes through reply, line, call and completion, or stops on the way. No hold keeps them apart.
        #[test]
        fn a_certain_address_is_the_right_one_in_any_order(
            lines_come_first: bool,
            moves in proptest::collection::vec((0..6usize, any::<bool>()), 0..60),
        ) {
            let mut addresses = Addresses { lines_come_first, ..Addresses::default() };
            let (mut steps_taken, mut on_their_way) = ([0; 6], VecDeque::new());
            for (create, lines_arrive) in moves {
                let address = format!("x.y[{create}]");
                match steps_taken[create] {
                    0 => addresses.reply_released("x"),
                    1 => on_their_way.push_back((address, false)),
                    2 => {
                        if let [found] = &addresses.match_call("x")[..] {
                            prop_assert_eq!(found, &address);
                        }
                    }
                    3 => on_their_way.push_back((address, true)),
                    _ => {}
                }
                steps_taken[create] += 1;
                if lines_come_first || lines_arrive {
                    match on_their_way.pop_front() {
                        Some((address, false)) => addresses.create_printed(&address),
                        Some((address, true)) => addresses.completion_printed(&address),
                        None => {}
                    }
                }
            }
        }
    }
}
