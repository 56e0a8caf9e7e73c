//! Rewrites a regular expression from Go's syntax, which Kubernetes uses, to Rust's.
//!
//! They mostly agree. But in Go `\d`, `\s`, `\w` and `\b` know only ASCII, `\Q...\E` quotes, a brace that starts no
//! count is a plain character, and classes neither nest nor have operators.

use crate::cel::{Failure, Result};

const MAX_REPEAT: u32 = 1000;

#[derive(Default)]
pub struct Translated {
    pub pattern: String,
    /// Whether the flag `i` is used anywhere.
    pub ignores_case: bool,
    /// How many classes may reach far beyond ASCII. They are what makes a pattern slow to compile.
    pub wide_classes: usize,
}

/// What an escape or a plain character stands for.
enum Atom {
    Character(char),
    /// A class, in Rust's syntax.
    Class(String),
}

struct Translator<'a> {
    rest: &'a str,
    output: Translated,
}

fn invalid(what: &str) -> Failure {
    Failure::error(format_args!("error parsing regexp: {what}"))
}

pub fn translate(pattern: &str) -> Result<Translated> {
    let mut translator = Translator { rest: pattern, output: Translated::default() };
    let mut open_groups = 0usize;

    while !translator.rest.is_empty() {
        if let Some(repetition) = translator.take_repetition()? {
            let laziness = if translator.take("?") { "?" } else { "" };
            if translator.output.pattern.is_empty() || translator.take_repetition()?.is_some() {
                return Err(invalid("invalid repetition operator"));
            }
            translator.output.pattern.extend([repetition, laziness]);
        } else if translator.take("(") {
            open_groups += 1;
            translator.translate_group_start()?;
        } else if translator.take(")") {
            open_groups = open_groups.checked_sub(1).ok_or_else(|| invalid("unexpected )"))?;
            translator.write(")");
        } else {
            translator.translate_item()?;
        }
    }
    if open_groups > 0 { Err(invalid("missing closing )")) } else { Ok(translator.output) }
}

impl<'a> Translator<'a> {
    fn write(&mut self, text: &str) {
        self.output.pattern += text;
    }

    /// Writes any character but a letter or digit by its number, which means the same everywhere.
    fn write_atom(&mut self, atom: &Atom) {
        match atom {
            Atom::Character(character) if character.is_ascii_alphanumeric() => self.output.pattern.push(*character),
            Atom::Character(character) => self.write(&format!("\\x{{{:x}}}", u32::from(*character))),
            Atom::Class(class) => self.write(class),
        }
    }

    /// Moves past `prefix`, if it comes next.
    fn take(&mut self, prefix: &str) -> bool {
        let is_next = self.rest.starts_with(prefix);
        if is_next {
            self.take_bytes(prefix.len());
        }
        is_next
    }

    fn take_bytes(&mut self, count: usize) -> &'a str {
        let (taken, rest) = self.rest.split_at(count);
        self.rest = rest;
        taken
    }

    fn take_character(&mut self) -> Result<char> {
        let character = self.rest.chars().next().ok_or_else(|| invalid("unexpected end"))?;
        self.take_bytes(character.len_utf8());
        Ok(character)
    }

    /// Moves past `end`, and returns what came before it.
    fn take_until(&mut self, end: &str) -> Option<&'a str> {
        let (taken, rest) = self.rest.split_once(end)?;
        self.rest = rest;
        Some(taken)
    }

    /// Takes `*`, `+`, `?` or a count such as `{2,5}`.
    fn take_repetition(&mut self) -> Result<Option<&'a str>> {
        if self.rest.starts_with(['*', '+', '?']) {
            return Ok(Some(self.take_bytes(1)));
        }
        let Some(inside) = self.rest.strip_prefix('{') else { return Ok(None) };
        let counts = &inside[..inside.bytes().take_while(|byte| byte.is_ascii_digit() || *byte == b',').count()];
        let (least, most) = match counts.split_once(',') {
            Some((least, "")) => (least, least),
            Some(both) => both,
            None => (counts, counts),
        };

        let parse = |digits: &str| digits.parse::<u32>().ok().filter(|count| count.to_string() == digits);
        match parse(least).zip(parse(most)) {
            Some((least, most)) if inside[counts.len()..].starts_with('}') => {
                if least > most || most > MAX_REPEAT {
                    return Err(invalid("invalid repeat count"));
                }
                Ok(Some(self.take_bytes(counts.len() + 2)))
            }
            _ => Ok(None),
        }
    }

    /// Translates what follows an opening parenthesis: a name, flags, or nothing.
    fn translate_group_start(&mut self) -> Result<()> {
        self.write("(");
        if self.take("?P<") || self.take("?<") {
            let is_name = |name: &str| name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
            let name = self.take_until(">").filter(|name| !name.is_empty() && is_name(name));
            name.ok_or_else(|| invalid("invalid named capture"))?;
        } else if self.take("?") {
            let flags = self.take_bytes(self.rest.bytes().take_while(|byte| b"imsU-".contains(byte)).count());
            self.output.ignores_case |= flags.contains('i');
            self.output.pattern.extend(["?", flags]);
            if self.take(":") {
                self.write(":");
            } else if !self.rest.starts_with(')') {
                return Err(invalid("invalid or unsupported Perl syntax"));
            }
        }
        Ok(())
    }

    fn translate_item(&mut self) -> Result<()> {
        if self.take("[") {
            return self.translate_class();
        }

        if self.take("\\Q") {
            let quoted = self.take_until("\\E").unwrap_or_else(|| self.take_bytes(self.rest.len()));
            quoted.chars().for_each(|character| self.write_atom(&Atom::Character(character)));
        } else if self.rest.starts_with(['^', '$', '.', '|']) {
            let operator = self.take_bytes(1);
            self.write(operator);
        } else if let Some(assertion) = ["\\A", "\\z", "\\b", "\\B"].into_iter().find(|escape| self.take(escape)) {
            self.output.pattern.extend(["(?-u:", assertion, ")"]);
        } else {
            let atom = self.take_atom()?;
            self.write_atom(&atom);
        }
        Ok(())
    }

    /// Translates what follows an opening bracket. A closing bracket that comes first is a plain character.
    fn translate_class(&mut self) -> Result<()> {
        let opening = if self.take("^") { "[^" } else { "[" };
        self.write(opening);
        loop {
            self.translate_class_item()?;
            if self.take("]") {
                self.write("]");
                return Ok(());
            }
        }
    }

    fn translate_class_item(&mut self) -> Result<()> {
        if self.rest.starts_with("[:")
            && let Some(length) = self.rest[2..].find(":]")
        {
            let named = self.take_bytes(length + 4);
            if !named[2..length + 2].trim_start_matches('^').bytes().all(|byte| byte.is_ascii_lowercase()) {
                return Err(invalid("invalid character class range"));
            }
            self.output.wide_classes += usize::from(named.contains('^'));
            self.write(named);
            return Ok(());
        }

        let first = self.take_atom()?;
        self.write_atom(&first);
        if let Atom::Character(first) = first
            && !self.rest.starts_with("-]")
            && self.take("-")
        {
            match self.take_atom()? {
                Atom::Character(last) if first <= last => {
                    self.output.wide_classes += usize::from(!last.is_ascii());
                    self.write("-");
                    self.write_atom(&Atom::Character(last));
                }
                _ => return Err(invalid("invalid character class range")),
            }
        }
        Ok(())
    }

    fn take_atom(&mut self) -> Result<Atom> {
        if !self.take("\\") {
            return self.take_character().map(Atom::Character);
        }

        // A lone digit other than zero would be a backreference, which Go does not have.
        let octal_digits = self.rest.bytes().take(3).take_while(|byte| matches!(byte, b'0'..=b'7')).count();
        if octal_digits > 1 || self.rest.starts_with('0') {
            return character_by_number(Some(self.take_bytes(octal_digits)), 8);
        }

        let escape = self.take_character()?;
        Ok(Atom::Character(match escape {
            'd' | 'D' | 's' | 'S' | 'w' | 'W' => return Ok(self.ascii_class(escape)),
            'p' | 'P' => return self.take_unicode_class(escape),
            'x' if self.take("{") => return character_by_number(self.take_until("}"), 16),
            'x' => {
                return character_by_number(
                    Some(&String::from_iter([self.take_character()?, self.take_character()?])),
                    16,
                );
            }
            'a' => '\x07',
            'f' => '\x0c',
            'n' => '\n',
            'r' => '\r',
            't' => '\t',
            'v' => '\x0b',
            _ if escape.is_ascii() && !escape.is_ascii_alphanumeric() => escape,
            _ => return Err(invalid("invalid escape sequence")),
        }))
    }

    fn ascii_class(&mut self, escape: char) -> Atom {
        let members = match escape.to_ascii_lowercase() {
            'd' => "0-9",
            's' => "\\t\\n\\f\\r ",
            _ => "0-9A-Za-z_",
        };
        if escape.is_ascii_lowercase() {
            return Atom::Class(format!("[{members}]"));
        }
        self.output.wide_classes += 1;
        Atom::Class(format!("[^{members}]"))
    }

    /// Takes the rest of `\pL`, `\p{Greek}` or `\p{^Greek}`.
    fn take_unicode_class(&mut self, escape: char) -> Result<Atom> {
        self.output.wide_classes += 1;
        let name = if self.take("{") {
            self.take_until("}").ok_or_else(|| invalid("invalid character class range"))?.to_string()
        } else {
            self.take_character()?.to_string()
        };
        Ok(Atom::Class(match name.strip_prefix('^') {
            Some(name) => format!("[^\\{escape}{{{name}}}]"),
            None => format!("\\{escape}{{{name}}}"),
        }))
    }
}

fn character_by_number(digits: Option<&str>, radix: u32) -> Result<Atom> {
    let number =
        digits.filter(|digits| !digits.starts_with('+')).and_then(|digits| u32::from_str_radix(digits, radix).ok());
    number.and_then(char::from_u32).map(Atom::Character).ok_or_else(|| invalid("invalid escape sequence"))
}
