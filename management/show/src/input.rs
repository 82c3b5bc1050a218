//! Reads what people type in flags and settings. Each caller has bounds and complaints of its own.

use std::time::Duration;

use serde_json::Value;

fn number_and_unit(text: &str) -> (&str, &str) {
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    (number.trim_end(), unit)
}

/// A whole number of bytes: `4096`, `64KiB` or `64k`. A unit such as `MB` could mean two things, and is not taken.
pub fn size(text: &str) -> Option<usize> {
    let (number, unit) = number_and_unit(text);
    let unit_bytes: usize = match unit.to_ascii_lowercase().as_str() {
        "" | "b" => 1,
        "k" | "kib" => 1 << 10,
        "m" | "mib" => 1 << 20,
        "g" | "gib" => 1 << 30,
        _ => return None,
    };
    unit_bytes.checked_mul(number.parse().ok()?)
}

/// A length of time with its unit: `500ms`, `1.5s`, `30m` or `2h`.
pub fn time(text: &str) -> Option<Duration> {
    let (number, unit) = number_and_unit(text);
    let (_, unit_ms) = [("ms", 1.), ("s", 1e3), ("m", 60e3), ("h", 3600e3)].into_iter().find(|it| it.0 == unit)?;
    Duration::try_from_secs_f64(number.parse::<f64>().ok()? * unit_ms / 1e3).ok()
}

/// The same, where a number by itself is in seconds.
pub fn time_or_seconds(text: &str) -> Option<Duration> {
    time(text).or_else(|| Duration::try_from_secs_f64(text.parse().ok()?).ok())
}

/// A name and its value.
pub type Pair = (String, Value);

/// `NAME=VALUE`. The value is JSON if it reads as that, and otherwise text.
pub fn pair(text: &str) -> Result<Pair, String> {
    let (name, value) = text.split_once('=').filter(|(name, _)| !name.is_empty()).ok_or("it must be NAME=VALUE")?;
    match serde_json::from_str(value) {
        Err(error) if value.starts_with(['[', '{', '"']) => Err(format!("it starts as JSON, but {error}")),
        parsed => Ok((name.into(), parsed.unwrap_or_else(|_| value.into()))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_take_binary_units() {
        assert_eq!(["0", "2 KiB", "64k", "1GiB"].map(size), [0, 2048, 65_536, 1 << 30].map(Some));
        assert_eq!(["", "-1", "1.5k", "1MB", "é", "99999999999GiB"].map(size), [None; 6]);
    }

    #[test]
    fn times_are_exact_and_need_a_unit_unless_seconds_are_understood() {
        let millis = |ms| Some(Duration::from_millis(ms));
        assert!((0..100_000).all(|ms| time(&format!("{ms}ms")) == millis(ms)));
        assert_eq!(["1.5 s", "2m", "1h"].map(time), [1500, 120_000, 3_600_000].map(millis));
        assert_eq!([time("5"), time_or_seconds("5"), time_or_seconds("5ms")], [None, millis(5000), millis(5)]);
        assert_eq!(["", "-1s", "-1", "NaN", "inf", "1d", "5 m s"].map(time_or_seconds), [None; 7]);
    }
}
