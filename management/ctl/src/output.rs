//! What commands print. Users' text never reaches a terminal as control characters.

use std::io::{self, Write};

use comfy_table::{Table, presets};
use serde_json::Value;
use warren_show::text::line;
pub(crate) use warren_show::text::tame_json;

use crate::failure::{Failure, Result};

/// A heading, and the JSON pointer to its value in each item of a list.
pub(crate) type Column = (&'static str, &'static str);

/// Rows under their headings. An empty cell is a dash, so that scripts can split a row at its spaces.
pub fn table<Row: IntoIterator<Item = String>>(headings: &[&str], rows: impl IntoIterator<Item = Row>) -> String {
    let shown = |cell: String| if cell.is_empty() { "-".into() } else { line(cell) };
    let mut table = Table::new();
    table.load_style(presets::NOTHING).set_header(headings.to_vec());
    table.add_rows(rows.into_iter().map(|row| row.into_iter().map(shown).collect::<Vec<_>>()));
    table.column_iter_mut().for_each(|column| _ = column.set_padding((0, 2)));
    table.trim_fmt()
}

pub(crate) fn write(bytes: &[u8]) -> Result {
    let mut out = io::stdout().lock();
    out.write_all(bytes).and_then(|()| out.flush()).map_err(Failure::of_output)
}

pub(crate) fn say(text: &str) -> Result {
    write(format!("{text}\n").as_bytes())
}

/// A remark that is no part of the output.
pub(crate) fn note(text: &str) {
    let _ = writeln!(io::stderr(), "{}", line(text));
}

pub(crate) fn json(value: &Value) -> Result {
    say(&tame_json(&format!("{value:#}")))
}

/// A value in a few characters.
pub(crate) fn cell(value: &Value) -> String {
    let nested = |value: &Value| if value.is_object() { value.to_string() } else { cell(value) };
    match value {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        Value::Number(number) if number.is_f64() => format!("{:.1}", number.as_f64().unwrap_or_default()),
        Value::Array(items) => items.iter().map(nested).collect::<Vec<_>>().join(","),
        Value::Object(fields) => {
            fields.iter().map(|(name, value)| format!("{name}={}", nested(value))).collect::<Vec<_>>().join(",")
        }
        Value::Bool(_) | Value::Number(_) => value.to_string(),
    }
}

pub(crate) fn items_table(columns: &[Column], items: &[Value]) -> String {
    let row =
        |item: &Value| Vec::from_iter(columns.iter().map(|(_, at)| item.pointer(at).map(cell).unwrap_or_default()));
    table(&Vec::from_iter(columns.iter().map(|(heading, _)| *heading)), items.iter().map(row))
}

/// One item, with a line for each field that it has.
pub(crate) fn fields(columns: &[Column], item: &Value) -> String {
    let width = columns.iter().map(|(label, _)| label.len()).max().unwrap_or(0);
    let field = |(label, at): &Column| {
        let value = cell(item.pointer(at)?);
        (!value.is_empty()).then(|| format!("{label:width$}  {}", line(value)))
    };
    columns.iter().filter_map(field).collect::<Vec<_>>().join("\n")
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_table_lines_wide_letters_up_and_spells_control_characters_out() {
        let items = [json!({"name": "注文", "n": 1}), json!({"name": "a\x1b[2J\n\u{9b}\u{202e}", "n": null})];
        let expected =
            ["NAME                        N", "注文                        1", r"a\u{1b}[2J\n\u{9b}\u{202e}  -"];
        assert_eq!(items_table(&[("NAME", "/name"), ("N", "/n")], &items), expected.join("\n"));
    }

    #[test]
    fn tamed_json_means_the_same() {
        let value = json!(["\u{9b}2J\u{7f}é"]);
        assert_eq!(tame_json(&value.to_string()), r#"["\u009b2J\u007fé"]"#);
    }
}
