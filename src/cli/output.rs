//! What commands print. Objects hold anybody's text, so all of it passes through [`clean`].

use std::{
    fmt::{Display, Write as _},
    io::{self, Write as _},
    time::Duration,
};

use anstyle::{AnsiColor, Style};
use jiff::Timestamp;
use serde::Serialize;

use super::{Failure, progress};
use crate::api::Problem;

pub const PLAIN: Style = Style::new();
pub const BOLD: Style = Style::new().bold();
pub const GOOD: Style = AnsiColor::Green.on_default();
pub const NOTABLE: Style = AnsiColor::Yellow.on_default();
pub const BAD: Style = AnsiColor::Red.on_default();

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Format {
    Table,
    Json,
    Yaml,
}

#[derive(clap::Args)]
#[group(skip)]
pub struct Args {
    /// The form of the output
    #[arg(short, long, value_enum, value_name = "FORMAT", default_value = "table", ignore_case = true)]
    pub output: Format,
}

impl Args {
    /// `data` in the chosen form, or what `table` makes for people.
    pub fn render(&self, data: &impl Serialize, table: impl FnOnce() -> Text) -> Result<Text, Failure> {
        match self.output {
            Format::Table => Ok(table()),
            Format::Json => json(data),
            Format::Yaml => yaml(data),
        }
    }
}

/// Control characters, and those that reorder the text around them.
fn is_unsafe(c: char) -> bool {
    c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

fn escape(text: &str, escaped: impl Fn(char) -> bool) -> String {
    let mut safe = String::with_capacity(text.len());
    for c in text.chars() {
        if escaped(c) {
            let _ = write!(safe, "\\u{:04x}", u32::from(c));
        } else {
            safe.push(c);
        }
    }
    safe
}

/// The text as one line, with everything escaped that a terminal would act on.
pub fn clean(text: impl Display) -> String {
    escape(&text.to_string(), is_unsafe)
}

pub fn json(data: &impl Serialize) -> Result<Text, Failure> {
    Ok(Text(escape(&serde_json::to_string_pretty(data)?, |c| c != '\n' && is_unsafe(c)) + "\n"))
}

pub fn yaml(data: &impl Serialize) -> Result<Text, Failure> {
    let yaml = serde_saphyr::to_string(data)?;
    // JSON is YAML too, and can escape anything.
    if yaml.contains(|c| c != '\n' && is_unsafe(c)) { json(data) } else { Ok(Text(yaml)) }
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum ManifestFormat {
    Yaml,
    Json,
}

/// Objects as `kubectl apply` takes them.
pub fn manifests(objects: &[serde_json::Value], format: ManifestFormat) -> Result<Text, Failure> {
    let mut text = Text::default();
    match format {
        ManifestFormat::Json => {
            text = json(&serde_json::json!({"apiVersion": "v1", "kind": "List", "items": objects}))?
        }
        ManifestFormat::Yaml => {
            for object in objects {
                text.line(PLAIN, "---").append(&yaml(object)?);
            }
        }
    }
    Ok(text)
}

/// A problem as `-o json` and `-o yaml` show it.
#[derive(Serialize)]
pub struct ProblemOutput {
    pub reason: String,
    pub message: String,
}

impl From<Problem> for ProblemOutput {
    fn from(Problem { reason, message }: Problem) -> Self {
        Self { reason: reason.to_string(), message }
    }
}

impl ProblemOutput {
    /// Reads the `problem` annotation, which a newer operator may have written with a reason of its own.
    pub fn from_annotation(annotation: &str) -> Self {
        let (reason, message) = annotation.split_once(": ").unwrap_or((annotation, ""));
        Self { reason: reason.into(), message: message.into() }
    }
}

impl Display for ProblemOutput {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}: {}", self.reason, self.message)
    }
}

pub type Cell = (Style, String);

pub fn cell(text: impl Display) -> Cell {
    (PLAIN, text.to_string())
}

/// Lines that are safe to print. The only escape codes in them are our own styles.
#[derive(Default, PartialEq)]
pub struct Text(String);

impl Text {
    pub fn line(&mut self, style: Style, text: impl Display) -> &mut Self {
        let _ = writeln!(self.0, "{style}{}{style:#}", clean(text));
        self
    }

    /// A blank line, unless nothing comes before it.
    pub fn gap(&mut self) -> &mut Self {
        if self.0.is_empty() { self } else { self.line(PLAIN, "") }
    }

    pub fn append(&mut self, other: &Self) -> &mut Self {
        self.0 += &other.0;
        self
    }

    /// Aligned columns under `headings`, if there are any. No rows make no table.
    pub fn table(&mut self, headings: &[&str], rows: impl IntoIterator<Item = Vec<Cell>>) -> &mut Self {
        let mut rows = rows.into_iter().peekable();
        let mut heading_row = None;
        if rows.peek().is_some() && !headings.is_empty() {
            heading_row = Some(headings.iter().map(|heading| (BOLD, heading.to_string())).collect());
        }
        let mut columns = tabwriter::TabWriter::new(Vec::new()).padding(3).ansi(true);
        for row in heading_row.into_iter().chain(rows) {
            let cells = row.iter().map(|(style, text)| format!("{style}{}{style:#}", clean(text)));
            let _ = writeln!(columns, "{}", cells.collect::<Vec<_>>().join("\t"));
        }
        for line in String::from_utf8_lossy(&columns.into_inner().unwrap_or_default()).lines() {
            let _ = writeln!(self.0, "{}", line.trim_end());
        }
        self
    }

    /// Writes to standard output, in colour only on a terminal. Says whether anybody still reads it.
    pub fn print(&self) -> Result<bool, Failure> {
        print(self.0.as_bytes())
    }
}

/// Like [`Text::print`], for text of our own.
pub fn print(text: &[u8]) -> Result<bool, Failure> {
    let mut stdout = anstream::stdout().lock();
    match progress::suspend(|| stdout.write_all(text).and_then(|()| stdout.flush())) {
        Ok(()) => Ok(true),
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(false),
        Err(error) => Err(format!("cannot write the output: {error}").into()),
    }
}

fn print_to_stderr(style: Style, word: &str, message: impl Display) {
    let message = escape(&message.to_string(), |c| c != '\n' && is_unsafe(c));
    let _ = progress::suspend(|| writeln!(anstream::stderr(), "{style}{word}:{style:#} {message}"));
}

pub fn error(message: impl Display) {
    print_to_stderr(BAD.bold(), "error", message);
}

pub fn warn(message: impl Display) {
    print_to_stderr(NOTABLE.bold(), "warning", message);
}

pub fn note(message: impl Display) {
    print_to_stderr(BOLD, "note", message);
}

pub fn elapsed(since: Timestamp) -> Duration {
    Timestamp::now().duration_since(since).try_into().unwrap_or_default()
}

/// As kubectl shows ages, to one unit.
pub fn age(since: Timestamp) -> String {
    match elapsed(since).as_secs() {
        seconds @ ..120 => format!("{seconds}s"),
        seconds @ ..7200 => format!("{}m", seconds / 60),
        seconds @ ..172_800 => format!("{}h", seconds / 3600),
        seconds => format!("{}d", seconds / 86400),
    }
}

pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// The first `limit` items with commas between them, and how many more there are.
pub fn short_list(items: impl IntoIterator<Item = impl Display>, limit: usize) -> String {
    let mut items = items.into_iter();
    let shown: Vec<_> = items.by_ref().take(limit).map(|item| item.to_string()).collect();
    match items.count() {
        0 => shown.join(", "),
        more => format!("{} and {more} more", shown.join(", ")),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn no_form_passes_on_an_escape_code_and_data_still_reads_back() {
        for text in ["a\x1b[2Jb", "\u{9b}31m", "one\rtwo", "\u{202e}gnp.exe", "x\n\x07\ty", "\x7f"] {
            let data = json!({text: text});
            let (json, yaml) = (super::json(&data).unwrap(), yaml(&data).unwrap());
            assert_eq!(serde_json::from_str::<Value>(&json.0).unwrap(), data);
            assert_eq!(serde_saphyr::from_str::<Value>(&yaml.0).unwrap(), data);
            let mut all = Text::default();
            all.line(PLAIN, text).table(&[], [vec![cell(text)]]);
            assert_eq!(all.0.lines().count(), 2);
            assert!(!all.append(&json).append(&yaml).0.replace('\n', "").contains(is_unsafe), "{text:?}");
        }
    }
}
