//! How names, numbers and bytes read on a page or in a terminal. Markup is escaped later, by the templates.

use std::borrow::Cow;
use std::fmt::Write;
use std::time::Duration;

/// A name or a value on one line. What is not UTF-8, cannot be seen, or would turn the text around it is spelt out.
pub fn line(bytes: impl AsRef<[u8]>) -> String {
    let mut text = String::new();
    for chunk in bytes.as_ref().utf8_chunks() {
        for letter in chunk.valid().chars() {
            if is_unseen(letter) { text.extend(letter.escape_default()) } else { text.push(letter) }
        }
        text.extend(chunk.invalid().escape_ascii().map(char::from));
    }
    text
}

fn is_unseen(letter: char) -> bool {
    letter.is_control() || matches!(letter, '\u{200b}' | '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}' | '\u{feff}')
}

/// JSON escapes the first control characters itself. This does it for the others, which only strings can hold.
pub fn tame_json(json: &str) -> Cow<'_, str> {
    let steers = |letter: char| matches!(letter, '\u{7f}'..='\u{9f}');
    if !json.contains(steers) {
        return json.into();
    }
    let spell =
        |letter: char| if steers(letter) { format!("\\u{:04x}", u32::from(letter)) } else { letter.to_string() };
    json.chars().map(spell).collect()
}

/// A body as text, unless it holds something that text would hide. One that was `cut` may end inside a character.
pub fn readable(body: &[u8], cut: bool) -> Option<&str> {
    let text = match str::from_utf8(body) {
        Err(error) if cut && error.error_len().is_none() => body.utf8_chunks().next()?.valid(),
        whole => whole.ok()?,
    };
    text.chars().all(|letter| !letter.is_control() || matches!(letter, '\n' | '\r' | '\t')).then_some(text)
}

/// Sixteen bytes to a line: their offset, their values, and those that are ASCII.
pub fn hex_dump(bytes: &[u8]) -> String {
    let mut dump = String::new();
    for (row, bytes) in bytes.chunks(16).enumerate() {
        let values = String::from_iter(bytes.iter().map(|byte| format!("{byte:02x} ")));
        let letter = |&byte: &u8| if byte.is_ascii_graphic() || byte == b' ' { char::from(byte) } else { '.' };
        let _ = writeln!(dump, "{:04x}  {values:48} {}", row * 16, String::from_iter(bytes.iter().map(letter)));
    }
    dump
}

/// At most about `columns` wide, for drawings, where text does not wrap. East Asian letters count twice.
pub fn clip(text: &str, columns: usize) -> String {
    let width = |letter| if letter < '\u{2e80}' { 1 } else { 2 };
    if text.chars().map(width).sum::<usize>() <= columns {
        return text.to_owned();
    }
    let mut used = 0;
    let fits = |&letter: &char| {
        used += width(letter);
        used < columns
    };
    text.chars().take_while(fits).chain(['…']).collect()
}

/// Every digit, in groups of three.
pub fn count(number: u64) -> String {
    let digits = number.to_string();
    let mut text = String::new();
    for (index, digit) in digits.char_indices() {
        if index > 0 && (digits.len() - index).is_multiple_of(3) {
            text.push(',');
        }
        text.push(digit);
    }
    text
}

/// A count and its noun.
pub fn counted(number: u64, noun: &str) -> String {
    format!("{} {noun}{}", count(number), if number == 1 { "" } else { "s" })
}

/// Three digits at most, and the largest of `units` that leaves one before the point. Each is `step` times the last.
fn scaled(mut value: f64, step: f64, units: &[&str]) -> String {
    let mut unit = 0;
    while value >= 999.5 && unit + 1 < units.len() {
        (value, unit) = (value / step, unit + 1);
    }
    let places = usize::from(value < 99.95) + usize::from(value < 9.995);
    let digits = format!("{value:.places$}");
    let digits = if places > 0 { digits.trim_end_matches('0').trim_end_matches('.') } else { &digits };
    format!("{digits}{}", units[unit])
}

/// A number in three digits, such as `12.3k`.
pub fn short(value: f64) -> String {
    scaled(value, 1000.0, &["", "k", "M", "G", "T"])
}

/// So many a second.
pub fn rate(per_second: f64) -> String {
    short(if per_second < 10.0 { (per_second * 10.0).round() / 10.0 } else { per_second.round() }) + "/s"
}

/// A number of bytes, in binary units.
pub fn size(bytes: u64) -> String {
    scaled(bytes as f64, 1024.0, &[" B", " KiB", " MiB", " GiB", " TiB"])
}

/// So many bytes a second.
pub fn byte_rate(per_second: f64) -> String {
    size(per_second as u64) + "/s"
}

/// A short time, given in seconds.
pub fn delay(seconds: f64) -> String {
    if seconds == 0.0 { "0".to_owned() } else { scaled(seconds * 1e9, 1000.0, &[" ns", " µs", " ms", " s"]) }
}

/// A long time, in its two largest units.
pub fn span(time: Duration) -> String {
    let seconds = time.as_secs();
    let parts = [(seconds / 86_400, "d"), (seconds / 3600 % 24, "h"), (seconds / 60 % 60, "min"), (seconds % 60, "s")];
    let shown = parts.iter().skip_while(|part| part.0 == 0).take(2).filter(|part| part.0 > 0);
    let words = Vec::from_iter(shown.map(|(number, unit)| format!("{number} {unit}")));
    if words.is_empty() { "0 s".to_owned() } else { words.join(" ") }
}

/// A share of one, in whole hundredths.
pub fn percent(fraction: f64) -> String {
    format!("{:.0}%", fraction * 100.0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_cannot_be_seen_is_spelt_out() {
        assert_eq!(line("<b>'注文'/\"é\""), "<b>'注文'/\"é\"");
        assert_eq!(line(b"a\n\0\xff\xe2\x80\xaez"), r"a\n\u{0}\xff\u{202e}z");
    }

    #[test]
    fn a_body_is_text_only_if_nothing_would_be_hidden() {
        assert_eq!(readable("é\n".as_bytes(), false), Some("é\n"));
        assert_eq!([readable(b"a\xc3", true), readable(b"a\xc3", false)], [Some("a"), None]);
        assert_eq!([readable(b"a\0", false), readable(b"\xffa", true)], [None, None]);
        assert_eq!(hex_dump(b"<\0\xff"), format!("0000  3c 00 ff {} <..\n", " ".repeat(39)));
    }

    #[test]
    fn long_text_is_clipped_between_letters() {
        assert_eq!([clip("abcd", 4), clip("abcde", 4), clip("注文注文", 6)], ["abcd", "abc…", "注文…"]);
    }

    #[test]
    fn numbers_are_short_and_carry_their_units() {
        assert_eq!([0, 999, 1000, 12_345_678].map(count), ["0", "999", "1,000", "12,345,678"]);
        assert_eq!(
            [0.0, 0.44, 100.0, 999.7, 12_340.0, 8e6].map(rate),
            ["0/s", "0.4/s", "100/s", "1k/s", "12.3k/s", "8M/s"]
        );
        assert_eq!([0, 1536, 32 << 20].map(size), ["0 B", "1.5 KiB", "32 MiB"]);
        assert_eq!([0.000_042, 0.25, 1200.0].map(delay), ["42 µs", "250 ms", "1200 s"]);
        assert_eq!([0, 90, 3601, 90_000].map(Duration::from_secs).map(span), ["0 s", "1 min 30 s", "1 h", "1 d 1 h"]);
    }
}
