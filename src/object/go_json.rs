//! JSON as the API server spells it. A JSON patch's `test` compares text, so any other spelling fails.

use std::io;

use serde::Serialize;
use serde_json::{Serializer, Value, ser::Formatter};

pub fn to_string(value: &Value) -> String {
    let mut json = Vec::new();
    // Neither a `Value` nor a `Vec` can fail here.
    let _ = value.serialize(&mut Serializer::with_formatter(&mut json, GoFormatter));
    String::from_utf8(json).unwrap_or_default()
}

/// Where Go's `encoding/json` differs from serde_json.
struct GoFormatter;

impl Formatter for GoFormatter {
    fn write_string_fragment<W: ?Sized + io::Write>(&mut self, writer: &mut W, text: &str) -> io::Result<()> {
        text.chars().try_for_each(|c| match c {
            '&' | '<' | '>' | '\u{2028}' | '\u{2029}' => write!(writer, "\\u{:04x}", u32::from(c)),
            _ => writer.write_all(c.encode_utf8(&mut [0; 4]).as_bytes()),
        })
    }

    fn write_f64<W: ?Sized + io::Write>(&mut self, writer: &mut W, number: f64) -> io::Result<()> {
        match number.abs() {
            size if size >= 1e21 => writer.write_all(format!("{number:e}").replace('e', "e+").as_bytes()),
            size if size < 1e-6 && size > 0.0 => write!(writer, "{number:e}"),
            _ => write!(writer, "{number}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_the_server_sent_is_spelled_the_same_again() {
        let sent = r#"{"a\u0026b":["x \u0026\u0026 \u003cy\u003e\u2028","é\n\"",0.000001,1e-7,1.5e+21,100000000000000000000,0.5,3]}"#;
        assert_eq!(to_string(&serde_json::from_str(sent).unwrap()), sent);
    }
}
