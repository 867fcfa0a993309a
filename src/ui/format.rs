//! Numbers, times, words and JSON as people read them.

use maud::{Markup, html};

use crate::base::time::Time;
use crate::formats::json::{Json, Kind};

/// Deeper JSON stays on one line, or a small reply could make a huge page of indentation.
const DEEPEST_INDENT: usize = 8;

/// In the two largest units, or to about three digits under a minute.
pub fn duration(seconds: f64) -> String {
    let whole = seconds.round() as u64;
    let (large, unit, small, subunit) = match whole {
        0..10 => return format!("{} s", (seconds.max(0.0) * 100.0).round() / 100.0),
        10..60 => return format!("{} s", (seconds * 10.0).round() / 10.0),
        60..3600 => (whole / 60, "min", whole % 60, "s"),
        3600..86_400 => (whole / 3600, "h", whole % 3600 / 60, "min"),
        _ => (whole / 86_400, "d", whole % 86_400 / 3600, "h"),
    };
    if small == 0 { format!("{large} {unit}") } else { format!("{large} {unit} {small} {subunit}") }
}

/// "3 min ago" or "in 5 s", with the exact time on hover.
pub fn relative(moment: Time, now: Time) -> Markup {
    let seconds = now.since(moment).abs().round();
    let unit = [86_400.0, 3600.0, 60.0].into_iter().find(|&unit| seconds >= 2.0 * unit).unwrap_or(1.0);
    let span = duration((seconds / unit).floor() * unit);
    html! {
        time datetime=(moment) title=(moment) {
            @if seconds == 0.0 { "now" } @else if moment < now { (span) " ago" } @else { "in " (span) }
        }
    }
}

/// The time of day in UTC, with the exact time on hover.
pub fn clock(moment: Time) -> Markup {
    let stamp = moment.to_string();
    let time_of_day = stamp.split_once('T').unwrap_or_default().1.trim_end_matches('Z');
    html! { time datetime=(stamp) title=(stamp) { (time_of_day) } }
}

pub fn count(number: i64) -> String {
    match number {
        ..1000 => number.to_string(),
        _ => format!("{},{:03}", count(number / 1000), number % 1000),
    }
}

pub fn size(bytes: u64) -> String {
    match bytes {
        ..1024 => format!("{bytes} B"),
        1024..1_048_576 => format!("{:.1} KiB", bytes as f64 / 1024.0),
        1_048_576..1_073_741_824 => format!("{:.1} MiB", bytes as f64 / 1_048_576.0),
        _ => format!("{:.2} GiB", bytes as f64 / 1_073_741_824.0),
    }
}

/// One of the API's messages, with a full stop, and a capital unless it starts with a field's name.
pub fn sentence(message: &str) -> String {
    let mut text = format!("{}.", message.trim_end_matches('.'));
    let starts_with_word = message.split(' ').next().is_some_and(|word| !word.contains(['.', '_', ':']));
    if let Some(first) = text.get_mut(..1).filter(|_| starts_with_word) {
        first.make_ascii_uppercase();
    }
    text
}

/// A state or a verdict, in its colour.
pub fn badge(word: &'static str) -> Markup {
    html! { span.badge.(word) { (word.replace('_', " ")) } }
}

/// Indented, with numbers and strings as they were sent.
pub fn json(value: &Json) -> Markup {
    html! { pre tabindex="0" { (nested(value, 0)) } }
}

fn nested(value: &Json, depth: usize) -> Markup {
    let (children, open, close): (Vec<_>, _, _) = match value.kind() {
        Kind::Object => (value.members().map(|(key, member)| (Some(key), member)).collect(), '{', '}'),
        Kind::Array => (value.items().map(|item| (None, item)).collect(), '[', ']'),
        Kind::String => return html! { span.string { (value.text()) } },
        _ => return html! { (value.text()) },
    };
    html! {
        @if children.is_empty() || depth == DEEPEST_INDENT { (value.text()) } @else {
            (open)
            @for (index, (key, child)) in children.iter().enumerate() {
                @if index > 0 { "," }
                "\n" ("  ".repeat(depth + 1))
                @if let Some(key) = key { span.key { (serde_json::Value::from(&**key)) } ": " }
                (nested(child, depth + 1))
            }
            "\n" ("  ".repeat(depth)) (close)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_are_short() {
        let seconds = [0.0, 0.254, 9.999, 12.34, 59.7, 571.2, 3660.0, 90_000.0];
        let shown = ["0 s", "0.25 s", "10 s", "12.3 s", "1 min", "9 min 31 s", "1 h 1 min", "1 d 1 h"];
        assert_eq!(seconds.map(duration), shown);
        assert_eq!([0, 999, 1_002_030].map(count), ["0", "999", "1,002,030"]);
        assert_eq!([1023, 1536, 5 << 20, 3 << 30].map(size), ["1023 B", "1.5 KiB", "5.0 MiB", "3.00 GiB"]);
    }

    #[test]
    fn a_sentence_leaves_field_names_as_they_are() {
        let shown = ["the job ended", "max_wait passed.", "label: is empty", "ça va"].map(sentence);
        assert_eq!(shown, ["The job ended.", "max_wait passed.", "label: is empty.", "ça va."]);
    }

    #[test]
    fn json_keeps_every_digit_and_stays_text() {
        let value = Json::parse(r#"{"<b>":[12345678901234567890.10,{}]}"#.into()).unwrap();
        let shown =
            "{\n  <span class=\"key\">&quot;&lt;b&gt;&quot;</span>: [\n    12345678901234567890.10,\n    {}\n  ]\n}";
        assert_eq!(nested(&value, 0).into_string(), shown);
    }
}
