//! Lists the programs that a shell script starts. It reads only plain scripts, and gives no answer for the rest.

use std::{collections::BTreeSet, iter::Peekable, str::Chars};

/// Stands in a word for a part that is known only when the script runs.
pub const UNKNOWN: char = '$';

/// The word after one of these is a command too.
const BEFORE_A_COMMAND: &[&str] = &["!", "{", "do", "elif", "else", "exec", "if", "then", "until", "while"];
/// The shell deals with these itself, and runs none of their arguments.
const BUILT_IN: &[&str] = &[
    ":", "[", "[[", "}", "break", "cd", "continue", "done", "echo", "exit", "export", "false", "fi", "for",
    "kill", "printf", "pwd", "read", "set", "shift", "test", "true", "ulimit", "umask", "unset", "wait",
];
/// The shell deals with these itself too, but they can make it run anything.
const RUNS_ANYTHING: &[&str] = &["alias", "builtin", "command", "eval", "hash", "source", "time"];

/// `Some` only if the shell finds each program by looking one of these names up on the `PATH` that it was given.
pub fn programs_started_by(script: &str) -> Option<BTreeSet<String>> {
    let mut scanner = Scanner { rest: script.chars().peekable(), programs: BTreeSet::new() };
    scanner.commands_until(None)?;
    Some(scanner.programs)
}

/// Whether the word is a name that is looked up on the `PATH`.
pub fn is_plain_name(word: &str) -> bool {
    word.starts_with(|c: char| c.is_ascii_alphanumeric())
        && word.chars().all(|c| c.is_ascii_alphanumeric() || "._+-".contains(c))
}

struct Scanner<'a> {
    rest: Peekable<Chars<'a>>,
    programs: BTreeSet<String>,
}

impl Scanner<'_> {
    /// `end` is the character that closes a subshell or a substitution, or `None` for the whole script.
    fn commands_until(&mut self, end: Option<char>) -> Option<()> {
        let mut words = Vec::new();
        loop {
            let next = self.rest.peek().copied();
            if next == end {
                self.rest.next();
                return self.command(&words);
            }
            match next? {
                ')' => return None,
                ' ' | '\t' => drop(self.rest.next()),
                '#' => while self.rest.next_if(|c| *c != '\n').is_some() {},
                '<' | '>' => self.redirection(end)?,
                separator @ ('\n' | ';' | '&' | '|' | '(') => {
                    self.rest.next();
                    self.command(&std::mem::take(&mut words))?;
                    if separator == '(' {
                        self.commands_until(Some(')'))?;
                    }
                }
                _ => {
                    let word = self.word(end)?;
                    // As the 2 in `2>&1`. What is left of a line's continuation is empty.
                    let is_descriptor = word.chars().all(|c| c.is_ascii_digit())
                        && matches!(self.rest.peek(), Some('<' | '>'));
                    if !is_descriptor && !word.is_empty() {
                        words.push(word);
                    }
                }
            }
        }
    }

    fn redirection(&mut self, end: Option<char>) -> Option<()> {
        if self.rest.next() == Some('<') && self.rest.peek() == Some(&'<') {
            // A here-document follows other rules of quoting.
            return None;
        }
        while self.rest.next_if(|c| ">&| \t".contains(*c)).is_some() {}
        self.word(end).map(drop)
    }

    /// The next word, without its quotes.
    fn word(&mut self, end: Option<char>) -> Option<String> {
        let mut word = String::new();
        while let Some(c) = self.rest.next_if(|c| !" \t\n;&|()<>".contains(*c) && Some(*c) != end) {
            match c {
                '\'' => loop {
                    match self.rest.next()? {
                        '\'' => break,
                        quoted => word.push(quoted),
                    }
                },
                '"' => loop {
                    match self.rest.next()? {
                        '"' => break,
                        quoted => self.add_to_word(quoted, &mut word)?,
                    }
                },
                _ => self.add_to_word(c, &mut word)?,
            }
        }
        Some(word)
    }

    /// For a character outside single quotes.
    fn add_to_word(&mut self, c: char, word: &mut String) -> Option<()> {
        match c {
            '\\' => word.extend(self.rest.next().filter(|escaped| *escaped != '\n')),
            '`' => {
                self.commands_until(Some('`'))?;
                word.push(UNKNOWN);
            }
            '$' if self.rest.next_if_eq(&'(').is_some() => {
                self.commands_until(Some(')'))?;
                word.push(UNKNOWN);
            }
            _ => word.push(c),
        }
        Some(())
    }

    fn command(&mut self, words: &[String]) -> Option<()> {
        if words.iter().any(|word| word == "PATH" || assigned_variable(word) == Some("PATH")) {
            return None;
        }
        let is_prefix = |word: &&str| BEFORE_A_COMMAND.contains(word) || assigned_variable(word).is_some();
        let mut words = words.iter().map(String::as_str).skip_while(is_prefix);
        match words.next() {
            None => {}
            Some("trap") => self.programs.extend(programs_started_by(words.next().unwrap_or_default())?),
            Some("export" | "read" | "unset") if words.clone().any(may_name_any_variable) => return None,
            Some(name) if BUILT_IN.contains(&name) => {}
            Some(name) if RUNS_ANYTHING.contains(&name) || !is_plain_name(name) => return None,
            Some(name) => drop(self.programs.insert(name.to_owned())),
        }
        Some(())
    }
}

fn may_name_any_variable(word: &str) -> bool {
    word.contains(UNKNOWN) && assigned_variable(word).is_none()
}

fn assigned_variable(word: &str) -> Option<&str> {
    let name = word.split_once('=')?.0.trim_end_matches('+');
    name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_').then_some(name)
}

#[cfg(test)]
mod tests {
    use super::programs_started_by;

    #[test]
    fn every_program_of_a_plain_script_is_listed() {
        for (script, programs) in [
            ("", ""),
            ("touch held; until [ -e go ]; do sleep 0.1; done", "sleep touch"),
            ("test -e a || { touch a; sleep 60; }", "sleep touch"),
            ("cd inner && A=1 B='x y' bash ./deploy.sh /usr/bin/terraform", "bash"),
            ("echo \"$(date) `id -u`\" 'not $(run)' | tee log >&2", "date id tee"),
            ("2>/dev/null >log make \\\n  all # ./not/run\n(cd x; python3.12 y) &", "make python3.12"),
            ("exec < /dev/tty; exec sleep 600", "sleep"),
            ("trap 'rm -f x' EXIT; for f in a b; do gzip $f; done", "gzip rm"),
            ("if ! grep -q a b; then exit 1; else cat > $(mktemp); fi", "cat grep mktemp"),
            ("export A=$B; read -r line", ""),
            ("diff <(sort a)", "diff sort"),
        ] {
            let found = programs_started_by(script).map(|names| Vec::from_iter(names).join(" "));
            assert_eq!(found.as_deref(), Some(programs), "{script}");
        }
    }

    #[test]
    fn a_script_that_may_start_a_program_in_another_way_gets_no_answer() {
        for script in [
            "./deploy.sh",
            "true && '/usr/bin/terraform' init",
            "echo \"$(/opt/tofu version)\"",
            "echo `~/bin/x`",
            "$ENGINE init",
            "\"$(which terraform)\" init",
            "A=1 >log exec /bin/x",
            "PATH=/opt terraform init",
            "export PATH=/opt; terraform init",
            "unset PATH",
            "export $(cat .env)",
            ". ./settings",
            "eval \"$x\"",
            "command -p terraform",
            "trap ./clean EXIT",
            "cat <<EOF\nit's\nEOF\n./x # '",
            "case $a in b) c;; esac",
            "echo 'unclosed",
            "echo $(unclosed",
        ] {
            assert_eq!(programs_started_by(script), None, "{script}");
        }
    }
}
