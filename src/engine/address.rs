//! Resource addresses. Each engine version quotes keys in its own way, so every address is read
//! strictly and written again in one spelling, which is also safe in HCL.
//!
//! Most code needs only that text, in which a part may be masked. [`Address`] takes it apart, for code that
//! moves objects or writes them into a state.

use std::{
    fmt::{self, Write},
    str::Chars,
};

/// What a CI system prints in place of a secret. In a saved log it can stand for any part of a name or key.
pub const MASK: &str = "***";

#[derive(Debug, PartialEq)]
pub struct Parsed<'a> {
    pub address: String,
    /// False for a data source or an ephemeral resource.
    pub managed: bool,
    pub rest: &'a str,
}

/// Reads the address at the very start of `text`.
pub fn parse(text: &str) -> Option<Parsed<'_>> {
    let mut cursor = Cursor::at(text);
    let mut part = cursor.part()?;
    while part.starts_with("module.") {
        cursor.key()?;
        cursor.dot()?;
        part = cursor.part()?;
    }
    let managed = !part.starts_with("data.") && !part.starts_with("ephemeral.");
    // Terraform 0.11 also writes an index as `a.b.0`.
    match cursor.rest.strip_prefix('.').map(split_digits) {
        Some((index, rest)) if !index.is_empty() => {
            let _ = write!(cursor.address, "[{index}]");
            cursor.rest = rest;
        }
        _ => drop(cursor.key()?),
    }
    Some(Parsed { address: cursor.address, managed, rest: cursor.rest })
}

/// The one spelling of a whole address. Text that is no address stays as it is.
pub fn canonical(text: &str) -> String {
    match parse(text) {
        Some(parsed) if parsed.rest.is_empty() => parsed.address,
        _ => text.to_owned(),
    }
}

/// `type.name`, without module or key.
pub fn type_and_name(address: &str) -> String {
    let plain = without_keys(address);
    let words: Vec<&str> = plain.split('.').collect();
    words[words.len().saturating_sub(2)..].join(".")
}

/// `aws_vpc` for `module.net["a"].aws_vpc.main[0]`.
pub fn type_of(address: &str) -> String {
    type_and_name(address).split('.').next().unwrap_or_default().to_owned()
}

/// `module.m.type.name`, as the configuration spells it.
pub fn without_keys(address: &str) -> String {
    let (mut plain, mut rest) = (String::new(), address);
    while let Some((before, _)) = rest.split_once('[') {
        plain.push_str(before);
        let mut cursor = Cursor::at(&rest[before.len()..]);
        rest = cursor.key().map_or("", |_| cursor.rest);
    }
    plain + rest
}

/// Four lines of HCL.
pub fn import_block(address: &str, id: &str) -> String {
    format!("import {{\n  to = {address}\n  id = {}\n}}\n", quote(id))
}

/// An HCL string literal in which nothing is interpolated.
pub fn quote(text: &str) -> String {
    let mut quoted = String::from('"');
    let mut characters = text.chars().peekable();
    while let Some(character) = characters.next() {
        match character {
            '"' | '\\' => quoted.extend(['\\', character]),
            '\n' => quoted.push_str("\\n"),
            '\r' => quoted.push_str("\\r"),
            '\t' => quoted.push_str("\\t"),
            '$' | '%' if characters.peek() == Some(&'{') => quoted.extend([character, character]),
            _ if character.is_control() => quoted += &format!("\\u{:04x}", u32::from(character)),
            _ => quoted.push(character),
        }
    }
    quoted + "\""
}

/// The module calls that lead to a resource, and then the resource. The address of a module has no resource.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Address(pub Vec<Part>);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Part {
    /// `module.NAME`, `TYPE.NAME` or `data.TYPE.NAME`.
    pub name: String,
    pub key: Option<Key>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Key {
    Index(u64),
    Name(String),
}

impl Address {
    pub fn parse(text: &str) -> Option<Self> {
        let (mut parts, mut cursor) = (Vec::new(), Cursor::at(text));
        while !cursor.rest.is_empty() {
            if !parts.is_empty() {
                cursor.dot()?;
            }
            let name = cursor.part()?.to_owned();
            let key = match cursor.key()? {
                Some(RawKey::Name(name)) => Some(Key::Name(name)),
                Some(RawKey::Index(digits)) => Some(Key::Index(digits.parse().ok()?)),
                None => None,
            };
            parts.push(Part { name, key });
        }
        Some(Self(parts))
    }

    /// The address of the block in the configuration: this one without its keys.
    pub fn block(&self) -> String {
        let names: Vec<&str> = self.0.iter().map(|part| part.name.as_str()).collect();
        names.join(".")
    }

    /// The resource's type. For a data source it is `data`, and for a module `module`.
    pub fn type_name(&self) -> &str {
        self.0.last().and_then(|part| part.name.split('.').next()).unwrap_or("")
    }

    pub fn key(&self) -> Option<&Key> {
        self.0.last()?.key.as_ref()
    }

    pub fn with_key(mut self, key: Option<Key>) -> Self {
        if let Some(last) = self.0.last_mut() {
            last.key = key;
        }
        self
    }
}

impl fmt::Display for Key {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Index(index) => write!(formatter, "[{index}]"),
            Self::Name(name) => write!(formatter, "[{}]", quote(name)),
        }
    }
}

/// The same spelling as `canonical` gives.
impl fmt::Display for Address {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        for (index, part) in self.0.iter().enumerate() {
            write!(formatter, "{}{}", if index == 0 { "" } else { "." }, part.name)?;
            if let Some(key) = &part.key {
                write!(formatter, "{key}")?;
            }
        }
        Ok(())
    }
}

fn split_digits(text: &str) -> (&str, &str) {
    split_while(text, |c| c.is_ascii_digit())
}

/// Splits after the leading characters that are wanted or masked.
fn split_while(text: &str, is_wanted: impl Fn(char) -> bool) -> (&str, &str) {
    let mut rest = text.trim_start_matches(&is_wanted);
    while let Some(after_mask) = rest.strip_prefix(MASK) {
        rest = after_mask.trim_start_matches(&is_wanted);
    }
    text.split_at(text.len() - rest.len())
}

enum RawKey<'a> {
    /// Digits, some of which may be masked.
    Index(&'a str),
    Name(String),
}

/// The one reader of addresses. It moves their parts from `rest` to `address`, one at a time.
struct Cursor<'a> {
    rest: &'a str,
    address: String,
}

impl<'a> Cursor<'a> {
    fn at(text: &'a str) -> Self {
        Self { rest: text, address: String::new() }
    }

    /// Reads `module.NAME`, `TYPE.NAME` or `data.TYPE.NAME`.
    fn part(&mut self) -> Option<&'a str> {
        let start = self.rest;
        if matches!(self.name()?, "data" | "ephemeral") {
            self.dot()?;
            self.name()?;
        }
        self.dot()?;
        self.name()?;
        Some(&start[..start.len() - self.rest.len()])
    }

    fn name(&mut self) -> Option<&'a str> {
        // The ranges are combining marks and the scripts that use them, which HCL allows in a name.
        let is_part = |c: char| {
            c.is_alphanumeric()
                || matches!(c, '_' | '-' | '\u{b7}' | '\u{300}'..='\u{36f}' | '\u{900}'..='\u{eff}')
        };
        let (name, rest) = split_while(self.rest, is_part);
        self.address.push_str(name);
        self.rest = rest;
        (!name.is_empty()).then_some(name)
    }

    fn dot(&mut self) -> Option<()> {
        self.rest = self.rest.strip_prefix('.')?;
        self.address.push('.');
        Some(())
    }

    /// Reads a key if one follows. `None`: one starts but is malformed.
    fn key(&mut self) -> Option<Option<RawKey<'a>>> {
        let Some(inside) = self.rest.strip_prefix('[') else { return Some(None) };
        let (key, rest) = if let Some(string) = inside.strip_prefix('"') {
            let (name, rest) = unquote(string)?;
            let _ = write!(self.address, "[{}]", quote(&name));
            (RawKey::Name(name), rest)
        } else {
            let (digits, rest) = Some(split_digits(inside)).filter(|(digits, _)| !digits.is_empty())?;
            let _ = write!(self.address, "[{digits}]");
            (RawKey::Index(digits), rest)
        };
        self.rest = rest.strip_prefix(']')?;
        Some(Some(key))
    }
}

/// Reads up to a closing quote, with HCL's escapes and those of Go, which older engines print.
fn unquote(text: &str) -> Option<(String, &str)> {
    let mut value = String::new();
    let mut characters = text.chars();
    loop {
        match characters.next()? {
            '"' => return Some((value, characters.as_str())),
            '\\' => value.push(match characters.next()? {
                'n' => '\n',
                'r' => '\r',
                't' => '\t',
                'a' => '\x07',
                'b' => '\x08',
                'v' => '\x0b',
                'f' => '\x0c',
                'x' => hexadecimal(&mut characters, 2)?,
                'u' => hexadecimal(&mut characters, 4)?,
                'U' => hexadecimal(&mut characters, 8)?,
                other => other,
            }),
            // `$${` and `%%{` stand for `${` and `%{`.
            sign @ ('$' | '%') => {
                if characters.as_str().strip_prefix(sign).is_some_and(|rest| rest.starts_with('{')) {
                    characters.next();
                }
                value.push(sign);
            }
            other => value.push(other),
        }
    }
}

/// The character whose number is in the next `length` digits.
fn hexadecimal(characters: &mut Chars, length: usize) -> Option<char> {
    let digits: String = characters.take(length).collect();
    char::from_u32(u32::from_str_radix(&digits, 16).ok()?)
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    #[test]
    fn an_address_ends_where_its_grammar_does() {
        let parsed = parse(r#"module.m["a: b"].x.y["]: Creating... \""]: Creating..."#).unwrap();
        assert_eq!(parsed.address, r#"module.m["a: b"].x.y["]: Creating... \""]"#);
        assert_eq!(parsed.rest, ": Creating...");
        assert_eq!(type_and_name(&parsed.address), "x.y");
        assert!(!parse("module.m.data.x.y: Reading...").unwrap().managed);
        assert_eq!(parse(" x.y: Creating..."), None);
    }

    #[test]
    fn spellings_of_one_address_agree() {
        assert_eq!(canonical("x.y.10"), "x.y[10]");
        assert_eq!(canonical(r#"x.y["${a}\x01\u00a0"]"#), "x.y[\"$${a}\\u0001\u{a0}\"]");
    }

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn any_key_survives_quoting(key in r#"[a$%{}"\\\n\x01\]: é]{0,12}"#) {
            let quoted = quote(&key);
            prop_assert_eq!(unquote(&quoted[1..]), Some((key, "")));
        }
    }

    #[test]
    fn an_address_is_taken_apart_and_put_together_again() {
        let text = r#"module.a["x.y[\"]"].module.b.local_file.f[12]"#;
        let address = Address::parse(text).unwrap();
        assert_eq!(address.to_string(), text);
        assert_eq!(address.block(), "module.a.module.b.local_file.f");
        assert_eq!((address.type_name(), address.key()), ("local_file", Some(&Key::Index(12))));
        assert_eq!(Address::parse("module.a.data.b.c").unwrap().0[1].name, "data.b.c");
        for malformed in ["a", "a.b.c", "a.b[", "a.b[x]", "a.b[0]c", "data.a"] {
            assert_eq!(Address::parse(malformed), None, "{malformed}");
        }
    }
}
