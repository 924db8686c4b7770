//! From the text of an INI file, which has git-config's syntax, to sections of keys and values.
//! No message quotes a value, since any of them could be a misplaced secret.

use std::{collections::BTreeMap, iter::Peekable, str::Chars, time::Duration};

/// A section's keys, taken out one by one so that what is left is unknown.
#[derive(Default)]
pub struct Section {
    title: String,
    keys: BTreeMap<String, Vec<Entry>>,
}

struct Entry {
    line: usize,
    /// `None` for a key that stands alone.
    value: Option<String>,
    /// A comment began in the middle of a word.
    is_cut: bool,
}

/// Sections by their name in lower case, and subsection.
#[derive(Default)]
pub struct Sections(BTreeMap<(String, Option<String>), Section>);

impl Sections {
    pub fn parse(text: &str) -> Result<Self, String> {
        let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n");
        let mut scanner = Scanner { letters: text.chars().peekable(), line: 1 };
        let mut sections = Self::default();
        sections.read(&mut scanner).map_err(|problem| format!("line {}: {problem}", scanner.line))?;
        Ok(sections)
    }

    fn read(&mut self, scanner: &mut Scanner<'_>) -> Result<(), &'static str> {
        let mut current = None;
        while let Some(first) = scanner.next_statement() {
            if first == '[' {
                let (name, subsection) = scanner.header()?;
                let title =
                    subsection.as_ref().map_or(format!("[{name}]"), |sub| format!("[{name} {sub:?}]"));
                let section = self.0.entry((name.to_ascii_lowercase(), subsection));
                current = Some(section.or_insert(Section { title, keys: BTreeMap::new() }));
            } else {
                let section = current.as_mut().ok_or("expected a section, such as [Global]")?;
                let (key, entry) = scanner.entry()?;
                section.keys.entry(key).or_default().push(entry);
            }
        }
        Ok(())
    }

    /// Each key that has not been taken, with the title of its section.
    pub fn keys(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0
            .values()
            .flat_map(|section| section.keys.keys().map(|key| (section.title.as_str(), key.as_str())))
    }

    pub fn take(&mut self, name: &str) -> Section {
        self.0.remove(&(name.to_ascii_lowercase(), None)).unwrap_or_default()
    }

    pub fn take_subsections(&mut self, name: &str) -> Vec<(String, Section)> {
        let taken = self.0.extract_if(.., |(own, sub), _| own.eq_ignore_ascii_case(name) && sub.is_some());
        taken.map(|((_, subsection), section)| (subsection.unwrap_or_default(), section)).collect()
    }

    pub fn warn_of_the_rest(self, warnings: &mut Vec<String>) {
        warnings
            .extend(self.0.values().map(|section| format!("{}: unknown section, ignored", section.title)));
    }
}

impl Section {
    pub fn problem(&self, key: &str, problem: &str) -> String {
        format!("{} {key}: {problem}", self.title)
    }

    pub fn is_empty(&self) -> bool {
        self.keys.is_empty()
    }

    pub fn is_cut_by_comment(&self, key: &str) -> bool {
        self.keys.get(key).and_then(|entries| entries.last()).is_some_and(|entry| entry.is_cut)
    }

    /// The last value wins, as in stock. An empty one is no value.
    pub fn text(&mut self, key: &str) -> Option<String> {
        self.text_or_empty(key).filter(|value| !value.is_empty())
    }

    /// For a key whose empty value means something else than its absence.
    pub fn text_or_empty(&mut self, key: &str) -> Option<String> {
        self.keys.remove(key)?.pop()?.value
    }

    /// A repeated key makes a list, and the key alone empties it.
    pub fn list(&mut self, key: &str) -> Vec<String> {
        let entries = self.keys.remove(key).unwrap_or_default();
        let start = entries.iter().rposition(|entry| entry.value.is_none()).unwrap_or_default();
        entries
            .into_iter()
            .skip(start)
            .filter_map(|entry| entry.value)
            .filter(|value| !value.is_empty())
            .collect()
    }

    pub fn flag(&mut self, key: &str, default: bool) -> Result<bool, String> {
        let Some(entry) = self.keys.remove(key).and_then(|mut entries| entries.pop()) else {
            return Ok(default);
        };
        match entry.value.map(|value| value.to_ascii_lowercase()).as_deref() {
            None | Some("true" | "yes" | "on" | "1") => Ok(true),
            Some("false" | "no" | "off" | "0") => Ok(false),
            Some("") => Ok(default),
            _ => Err(self.problem(key, "must be true or false")),
        }
    }

    pub fn number(&mut self, key: &str, default: u32) -> Result<u32, String> {
        let Some(text) = self.text(key) else { return Ok(default) };
        text.parse().map_err(|_| self.problem(key, "must be a whole number, 0 or more"))
    }

    pub fn duration(&mut self, key: &str, default_seconds: u64) -> Result<Duration, String> {
        let Some(text) = self.text(key) else { return Ok(Duration::from_secs(default_seconds)) };
        let duration = humantime::parse_duration(&text).ok().filter(|duration| duration.as_secs() <= 86_400);
        duration.ok_or_else(|| {
            self.problem(key, "must be a time with a unit, such as 5s or 1m30s, of at most 24h")
        })
    }

    pub fn warn_of_the_rest(self, warnings: &mut Vec<String>) {
        for (key, entry) in self.keys.iter().filter_map(|(key, entries)| Some((key, entries.last()?))) {
            // A word without a value may be the tail of a secret.
            let has_value = entry.value.as_ref().is_some_and(|value| !value.trim_matches('=').is_empty());
            let name = if has_value { key.clone() } else { format!("line {}", entry.line) };
            warnings.push(self.problem(&name, "unknown key, ignored"));
        }
    }
}

struct Scanner<'a> {
    letters: Peekable<Chars<'a>>,
    line: usize,
}

impl Scanner<'_> {
    fn take_while(&mut self, wanted: impl Fn(char) -> bool) -> String {
        std::iter::from_fn(|| self.letters.next_if(|&letter| letter != '\n' && wanted(letter))).collect()
    }

    fn eat(&mut self, letter: char) -> bool {
        let found = self.letters.next_if_eq(&letter).is_some();
        self.line += usize::from(found && letter == '\n');
        found
    }

    /// The name, and the blanks around it.
    fn name(&mut self) -> String {
        self.take_while(char::is_whitespace);
        let name = self.take_while(|letter| letter.is_ascii_alphanumeric() || "-_".contains(letter));
        self.take_while(char::is_whitespace);
        name
    }

    fn is_at_end_of_statement(&mut self) -> bool {
        matches!(self.letters.peek(), None | Some('\n' | '#' | ';'))
    }

    /// Skips blanks and comments, and shows the letter after them.
    fn next_statement(&mut self) -> Option<char> {
        loop {
            self.take_while(|letter| letter.is_whitespace() || letter == '\u{feff}');
            if !self.is_at_end_of_statement() {
                return self.letters.peek().copied();
            }
            self.take_while(|_| true);
            self.eat('\n').then_some(())?;
        }
    }

    fn header(&mut self) -> Result<(String, Option<String>), &'static str> {
        self.eat('[');
        let name = self.name();
        let mut subsection = String::new();
        let has_subsection = self.eat('"');
        if has_subsection {
            self.quoted(&mut subsection)?;
            self.take_while(char::is_whitespace);
        }
        if name.is_empty() || !self.eat(']') {
            return Err("a section is written [Name] or [Name \"subsection\"]");
        }
        Ok((name, has_subsection.then_some(subsection)))
    }

    fn entry(&mut self) -> Result<(String, Entry), &'static str> {
        let key = self.name().to_ascii_lowercase().replace('_', "-");
        let mut entry = Entry { line: self.line, value: None, is_cut: false };
        if self.is_at_end_of_statement() {
            return Ok((key, entry));
        }
        if key.is_empty() || !self.eat('=') {
            return Err("expected key = value");
        }
        self.take_while(char::is_whitespace);
        let mut value = String::new();
        let mut blanks = String::new();
        while !self.is_at_end_of_statement() {
            value.push_str(&blanks);
            let was_quoted = self.eat('"');
            if was_quoted {
                self.quoted(&mut value)?;
            } else if !self.eat('\\') {
                value.extend(self.letters.next());
            } else if self.eat('"') {
                value.push('"');
            } else if !self.eat('\n') {
                return Err("a value with a backslash must be in double quotes, with the backslash doubled");
            }
            blanks = self.take_while(char::is_whitespace);
            entry.is_cut = !was_quoted && blanks.is_empty() && matches!(self.letters.peek(), Some('#' | ';'));
        }
        entry.value = Some(value);
        Ok((key, entry))
    }

    /// From after the opening quote to after the closing one.
    fn quoted(&mut self, text: &mut String) -> Result<(), &'static str> {
        loop {
            text.push_str(&self.take_while(|letter| !matches!(letter, '"' | '\\')));
            if self.eat('"') {
                return Ok(());
            }
            if !self.eat('\\') {
                return Err("a double quote is not closed");
            }
            if !self.eat('\n') {
                text.push(match self.letters.next() {
                    Some(letter @ ('\\' | '"')) => letter,
                    Some('n') => '\n',
                    Some('t') => '\t',
                    Some('b') => '\u{8}',
                    _ => return Err("a backslash in double quotes must be doubled"),
                });
            }
        }
    }
}
