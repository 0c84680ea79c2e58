//! What the engine's errors prove about the changes that it began and did not finish.
//!
//! An engine that reaches its own end prints an error for every call that failed. A change is accounted for
//! only if those errors show that it made nothing.

use crate::engine::{
    address,
    ledger::Ledger,
    output::{Action, ProblemKind, Subject},
};
use std::collections::BTreeMap;

pub struct FailedCalls<'a> {
    ledger: &'a Ledger,
    ended_by_itself: bool,
    /// For each resource that an error names, whether its call may have worked all the same. `None` stands
    /// for the errors that name no resource, as those of a destroy or of a dead protocol 6 provider.
    may_have_worked: BTreeMap<Option<&'a Subject>, bool>,
}

impl<'a> FailedCalls<'a> {
    pub fn new(ledger: &'a Ledger, ended_by_itself: bool) -> Self {
        let mut may_have_worked = BTreeMap::new();
        for problem in &ledger.problems {
            let is_doubtful = match (problem.kind, &problem.subject) {
                // An interrupt cancels calls in flight, and providers word that in their own ways.
                (ProblemKind::Other, _) => problem.unclear || ledger.interrupted,
                // The relay has refused this call, so it never reached the provider.
                (ProblemKind::Halted, Some(_)) => false,
                _ => continue,
            };
            *may_have_worked.entry(problem.subject.as_ref()).or_default() |= is_doubtful;
        }
        Self { ledger, ended_by_itself, may_have_worked }
    }

    /// Whether there is evidence that this change did nothing.
    pub fn prove_no_effect(&self, address: &str, action: Action) -> bool {
        if self.ledger.unanswered.contains(&(address.to_owned(), action)) {
            return false;
        }
        if let Some(may_have_worked) = self.error_of(Some(&Subject::Address(address.to_owned()))) {
            return !may_have_worked;
        }
        if !self.ended_by_itself {
            return false;
        }
        if let Some(may_have_worked) = self.error_of(Some(&Subject::Block(address::block(address)))) {
            return !may_have_worked;
        }
        match self.error_of(None) {
            // One of the errors with no address may be this change's own. Only a destroy's always lack one.
            Some(may_have_worked) => action == Action::Delete && !may_have_worked,
            // Every failed call is another change's. The engine announced this one, and then saw that it had
            // been told to halt.
            None => self.ledger.saw(ProblemKind::Halted),
        }
    }

    fn error_of(&self, subject: Option<&Subject>) -> Option<bool> {
        let by_subject: &BTreeMap<Option<&Subject>, bool> = &self.may_have_worked;
        by_subject.get(&subject).copied()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::ledger;

    const HALTED: &str = "Error: execution halted\n";
    const REFUSED_BY_RELAY: &str = "Interrupt received.\nError: execution halted: not made\n\n  with x.a,\n";

    #[test]
    fn only_an_error_that_is_known_to_be_its_own_clears_a_change() {
        let dead_provider = format!("Error: Plugin did not respond\n{HALTED}");
        let anothers = format!("Error: Plugin did not respond\n\n  with x.b,\n{HALTED}");
        let cases = [
            ("", Action::Create, false),
            (HALTED, Action::Create, true),
            (&anothers, Action::Create, true),
            (&dead_provider, Action::Create, false),
            (REFUSED_BY_RELAY, Action::Create, true),
            ("Error: AccessDenied\n\n  with x.a,\n", Action::Create, true),
            ("Interrupt received.\nError: gave up\n\n  with x.a,\n", Action::Create, false),
            ("Error: AccessDenied\n", Action::Create, false),
            ("Error: deleting a bucket: BucketNotEmpty\n", Action::Delete, true),
            ("Error: deleting a bucket: StatusCode: 503\n", Action::Delete, false),
            ("Error: Failed to save state\n", Action::Delete, false),
        ];
        for (errors, action, expected) in cases {
            let ledger = ledger::of(errors);
            assert_eq!(FailedCalls::new(&ledger, true).prove_no_effect("x.a", action), expected, "{errors}");
        }
    }

    #[test]
    fn a_call_that_the_journal_shows_unanswered_outweighs_the_errors() {
        let mut ledger = ledger::of(HALTED);
        ledger.unanswered.insert(("x.a".into(), Action::Create));
        assert!(!FailedCalls::new(&ledger, true).prove_no_effect("x.a", Action::Create));
    }
}
