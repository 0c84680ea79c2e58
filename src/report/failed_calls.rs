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
    /// The worst error for each resource. `None` stands for the errors that name no resource, as those of a
    /// destroy or of a dead protocol 6 provider.
    errors: BTreeMap<Option<&'a Subject>, Error>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Error {
    /// The relay has refused the call, so it never reached the provider.
    NotSent,
    /// Its words read as a refusal.
    Refusal,
    /// Its words leave open whether the call worked.
    Unclear,
}

impl<'a> FailedCalls<'a> {
    pub fn new(ledger: &'a Ledger, ended_by_itself: bool) -> Self {
        let mut errors = BTreeMap::new();
        for problem in &ledger.problems {
            let error = match (problem.kind, &problem.subject) {
                (ProblemKind::Other, _) if problem.unclear => Error::Unclear,
                (ProblemKind::Other, _) => Error::Refusal,
                (ProblemKind::Halted, Some(_)) => Error::NotSent,
                _ => continue,
            };
            let worst = errors.entry(problem.subject.as_ref()).or_insert(error);
            *worst = error.max(*worst);
        }
        Self { ledger, ended_by_itself, errors }
    }

    /// Whether there is evidence that this change did nothing.
    pub fn prove_no_effect(&self, address: &str, action: Action) -> bool {
        if self.ledger.unanswered.contains(&(address.to_owned(), action)) {
            return false;
        }
        // A stop cancels calls in flight, and providers word that in their own ways.
        let failed_before_stop = action == Action::Create && self.ledger.failed_before_stop.contains(address);
        let may_be_cancelled = self.ledger.interrupted && !failed_before_stop;
        let did_nothing =
            |error: Error| error == Error::NotSent || (error == Error::Refusal && !may_be_cancelled);

        if let Some(error) = self.error_of(Some(&Subject::Address(address.to_owned()))) {
            return did_nothing(error);
        }
        if !self.ended_by_itself {
            return false;
        }
        if let Some(error) = self.error_of(Some(&Subject::Block(address::type_and_name(address)))) {
            return did_nothing(error);
        }
        match self.error_of(None) {
            // One of the errors with no address may be this change's own. Only a destroy's always lack one.
            Some(error) => action == Action::Delete && did_nothing(error),
            // Every failed call is another change's. The engine announced this one, and then saw that it had
            // been told to halt.
            None => self.ledger.saw(ProblemKind::Halted) && !self.ledger.failed_creates.contains(address),
        }
    }

    fn error_of(&self, subject: Option<&Subject>) -> Option<Error> {
        let by_subject: &BTreeMap<Option<&Subject>, Error> = &self.errors;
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
        let cancelled = format!("Error: 1 error occurred:\n\t* context canceled\n\n  with x.a,\n{HALTED}");
        let cases = [
            ("", Action::Create, false),
            (HALTED, Action::Create, true),
            (&anothers, Action::Create, true),
            (&dead_provider, Action::Create, false),
            (REFUSED_BY_RELAY, Action::Create, true),
            ("Error: AccessDenied\n\n  with x.a,\n", Action::Create, true),
            ("Interrupt received.\nError: gave up\n\n  with x.a,\n", Action::Create, false),
            ("Error: AccessDenied\n", Action::Create, false),
            ("Error: 1 error occurred:\n\t* AccessDenied\n\n  with x.a,\n", Action::Create, true),
            (&cancelled, Action::Create, false),
            (
                "Error: 1 error occurred:\n\n* x.a: 1 error occurred:\n\n* x.a: AccessDenied\n",
                Action::Create,
                true,
            ),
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
    fn a_refusal_from_before_the_stop_is_believed() {
        let mut ledger = ledger::of("Interrupt received.\nError: AccessDenied\n\n  with x.a,\n");
        assert!(!FailedCalls::new(&ledger, true).prove_no_effect("x.a", Action::Create));
        ledger.failed_before_stop.insert("x.a".into());
        assert!(FailedCalls::new(&ledger, true).prove_no_effect("x.a", Action::Create));
    }

    #[test]
    fn a_create_that_the_journal_shows_failed_was_not_halted_before_its_call() {
        let mut ledger = ledger::of(HALTED);
        ledger.failed_creates.insert("x.a".into());
        assert!(!FailedCalls::new(&ledger, true).prove_no_effect("x.a", Action::Create));
    }

    #[test]
    fn a_call_that_the_journal_shows_unanswered_outweighs_the_errors() {
        let mut ledger = ledger::of(HALTED);
        ledger.unanswered.insert(("x.a".into(), Action::Create));
        assert!(!FailedCalls::new(&ledger, true).prove_no_effect("x.a", Action::Create));
    }
}
