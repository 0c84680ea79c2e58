//! What an error's text means: whether it may pass by itself, and whether the call may have
//! worked all the same. `docs/retries.md` sums the rules up for users.

mod rules;

use regex_lite::Regex;
use std::{collections::BTreeSet, sync::LazyLock};

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Class {
    /// Rate limits and busy resources
    Throttle,
    /// Registries, modules, backend reads, plugin starts, and 5xx or resets outside a create
    Network,
    /// An object or a permission that is not visible yet. The object may exist already
    Consistency,
}

impl Class {
    pub fn name(self) -> &'static str {
        match self {
            Self::Throttle => "throttle",
            Self::Network => "network",
            Self::Consistency => "consistency",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Retryability {
    Transient(Class, &'static str),
    /// It matches one of the user's patterns.
    Requested,
    /// The engine cannot reach tfbelay's relay, or the relay cannot stand in for its providers.
    WithoutRelay,
    /// Running again would not help, for this reason.
    Lasting(&'static str),
}

/// The relay's own words, which come back to tfbelay in the engine's output.
pub const RELAY_REFUSES_ENGINE: &str = "tfbelay cannot start a provider as this engine would";

/// An HTTP status is a number that follows a word for one, or that its own name follows.
static STATUS: LazyLock<Regex> = LazyLock::new(|| {
    let word = r"status|status_?code|code|error|http(?:/[\d.]+)?|response|failed with|returned";
    let name = "request timeout|conflict|too many requests|internal server error|bad gateway|\
                service unavailable|service temporarily unavailable|gateway time-?out";
    let pattern = format!(r#"\b(?:{word})[ :=("']{{1,4}}([45]\d\d)\b|\b([45]\d\d)[ :(-]{{1,3}}(?:{name})"#);
    Regex::new(&pattern).expect("the pattern is constant")
});

/// An error's text, with its wrapped lines joined.
pub struct Text {
    exact: String,
    lower: String,
    /// The HTTP statuses in it, as the rules spell them.
    statuses: BTreeSet<String>,
}

impl Text {
    pub fn new(text: &str) -> Self {
        let exact = text.split_whitespace().collect::<Vec<_>>().join(" ");
        let lower = exact.to_lowercase();
        let numbers = STATUS.captures_iter(&lower).filter_map(|found| found.get(1).or(found.get(2)));
        let statuses = numbers.map(|number| format!("<{}>", number.as_str())).collect();
        Self { exact, lower, statuses }
    }

    pub fn retryability(&self, patterns: &[Regex]) -> Retryability {
        if patterns.iter().any(|pattern| pattern.is_match(&self.exact)) {
            return Retryability::Requested;
        }
        let rule = rules::RULES.iter().find(|(_, lists)| lists.iter().all(|list| self.has_any(list)));
        rule.map_or(Retryability::Lasting("it is not a known transient error"), |rule| rule.0)
    }

    pub fn leaves_outcome_unclear(&self) -> bool {
        let is_in = |lists: &[&[&str]]| lists.iter().any(|list| self.has_any(list));
        is_in(rules::UNCLEAR)
            || (is_in(rules::UNCLEAR_IF_THERE_WAS_ROOM) && !self.has_any(rules::NO_ROOM))
            || (self.has_any(rules::LOOSE_WORDS) && !self.has_any(rules::VERDICT))
    }

    fn has_any(&self, phrases: &[&str]) -> bool {
        phrases.iter().any(|phrase| self.statuses.contains(*phrase) || self.has_words(phrase))
    }

    fn has_words(&self, phrase: &str) -> bool {
        let text = if phrase.contains(char::is_uppercase) { &self.exact } else { &self.lower };
        let is_word = |c: char| c.is_alphanumeric() || c == '_';
        let splits_a_word = |at: usize| text[..at].ends_with(is_word) && text[at..].starts_with(is_word);
        text.match_indices(phrase).any(|(at, _)| !splits_a_word(at) && !splits_a_word(at + phrase.len()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The texts were written for these tests after public reports, and are model-labelled.
    #[test]
    fn errors_fall_into_their_classes() {
        let lines = include_str!("examples.txt").lines().filter(|line| !line.is_empty());
        let mut wrong = Vec::new();
        for line in lines {
            let (expected, text) = line.split_once(' ').unwrap();
            let found = match Text::new(text).retryability(&[]) {
                Retryability::Transient(class, _) => class.name(),
                _ => "lasting",
            };
            if found != expected {
                wrong.push(format!("{found}, but labelled {line}"));
            }
        }
        assert!(wrong.is_empty(), "{wrong:#?}");
    }

    #[test]
    fn a_phrase_may_be_wrapped() {
        let text = Text::new("creating IAM Role: Rate\n  exceeded");
        assert!(matches!(text.retryability(&[]), Retryability::Transient(Class::Throttle, _)));
    }

    #[test]
    fn a_lost_answer_is_unclear_and_a_refusal_is_not() {
        assert!(Text::new("creating DB: context deadline exceeded").leaves_outcome_unclear());
        assert!(Text::new("creating queue: StatusCode: 503").leaves_outcome_unclear());
        assert!(!Text::new("creating role: AccessDenied").leaves_outcome_unclear());
        assert!(!Text::new("Throttling: Rate exceeded").leaves_outcome_unclear());
    }

    #[test]
    fn a_refusal_may_mention_a_timeout_but_not_come_after_a_wait() {
        for (text, is_unclear) in [
            ("StatusCode: 400, Queue visibility timeout: 60 seconds is less than Function timeout", false),
            ("creating queue (order-cancelled): StatusCode: 403, AccessDenied", false),
            ("rpc error: code = InvalidArgument desc = no", false),
            ("rpc error: code = PermissionDenied desc = no", true),
            ("reading the queue after creation: StatusCode: 403", true),
            ("rpc error: code = Internal desc = no", true),
            ("waiting for instance to create: Quota 'CPUS' exceeded.  Limit: 8.0 in region", false),
            ("StatusCode: 500, InsufficientInstanceCapacity: none in this zone", false),
            ("InsufficientInstanceCapacity, and then context deadline exceeded", true),
            ("timed out waiting for instance, last error: InsufficientInstanceCapacity", true),
            ("creating queue: timeout", true),
            ("timeout - last error: StatusCode: 404", true),
            ("timeout while waiting for state to become 'success', last error: StatusCode: 400", true),
            ("StatusCode: 409, and then context canceled", true),
        ] {
            assert_eq!(Text::new(text).leaves_outcome_unclear(), is_unclear, "{text}");
        }
    }
}
