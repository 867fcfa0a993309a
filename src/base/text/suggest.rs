//! What to tell someone who wrote a name that does not exist.

/// Names that people bring from other tools, each with polld's names for the same thing, the likeliest first.
const SYNONYMS: &[(&[&str], &[&str])] = &[
    // A job's fields, and query parameters.
    (&["body", "data", "payload"], &["json", "body"]),
    (&["params", "query_params", "qs"], &["query"]),
    (&["uri", "href", "endpoint"], &["url", "base_url"]),
    (&["verb"], &["method"]),
    (&["callback", "callback_url", "webhook_url", "notify"], &["webhook"]),
    (&["poll_url", "status_url", "polling"], &["poll"]),
    (&["auth", "authentication"], &["credential"]),
    (&["variables"], &["vars"]),
    (&["tag", "tags"], &["labels", "label"]),
    (&["meta"], &["metadata"]),
    (&["download", "downloads"], &["fetch"]),
    (&["backoff"], &["strategy"]),
    (&["interval", "poll_interval", "min_interval"], &["initial_interval"]),
    (&["factor", "backoff_factor"], &["multiplier"]),
    (&["timeout", "deadline", "max_time", "max_duration"], &["max_wait"]),
    (&["attempts", "retries", "max_polls", "max_tries", "max_attempts"], &["max_attempts", "max_retries", "retry"]),
    (&["if", "condition"], &["when"]),
    (&["path", "field"], &["from"]),
    (&["success", "done", "completed"], &["succeeded"]),
    (&["failure", "error"], &["failed"]),
    (&["running", "in_progress"], &["pending"]),
    (&["status", "state"], &["state", "status"]),
    (&["status_code", "http_status"], &["code"]),
    (&["per_page", "page_size"], &["limit"]),
    (&["rps", "rate", "rate_limit"], &["requests_per_second"]),
    // Names and filters in expressions.
    (&["json", "response"], &["body"]),
    (&["len", "size"], &["length"]),
    (&["str"], &["string"]),
    (&["strip"], &["trim"]),
    (&["lowercase", "downcase"], &["lower"]),
    (&["uppercase", "upcase"], &["upper"]),
    (&["base64"], &["b64encode"]),
    (&["regex", "regex_search", "match"], &["capture"]),
    (&["startswith"], &["startingwith"]),
    (&["endswith"], &["endingwith"]),
];

/// "did you mean `x`?" if one of the known names is surely meant, and otherwise the list of them.
pub fn suggest<'a>(given: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    let known: Vec<&str> = known.into_iter().collect();
    let given = super::excerpt(given);
    let meant = (known.iter().copied().find(|name| letters(name) == letters(&given)))
        .or_else(|| synonym(&given, &known))
        .or_else(|| longer_or_shorter(&given, &known))
        .or_else(|| misspelt(&given, &known));
    match meant {
        Some(name) => format!("did you mean `{name}`?"),
        None if known.is_empty() => "there is none to choose from".to_owned(),
        None => format!("use one of {}", known.join(", ")),
    }
}

/// The same for `maxWait`, `max-wait` and `max_wait`.
fn letters(name: &str) -> String {
    name.to_lowercase().replace(['_', '-', ' '], "")
}

fn synonym<'a>(given: &str, known: &[&'a str]) -> Option<&'a str> {
    let (_, ours) = SYNONYMS.iter().find(|(theirs, _)| theirs.iter().any(|name| letters(name) == letters(given)))?;
    ours.iter().copied().find(|name| known.contains(name))
}

/// The only name that `given` is the first words of, or that `given` adds a unit to.
fn longer_or_shorter<'a>(given: &str, known: &[&'a str]) -> Option<&'a str> {
    let mut fitting = known.iter().copied().filter(|name| {
        name.strip_prefix(given).is_some_and(|rest| rest.starts_with(['_', '-']))
            || matches!(given.strip_prefix(name), Some("_seconds" | "_secs" | "_ms"))
    });
    fitting.next().filter(|_| fitting.next().is_none())
}

fn misspelt<'a>(given: &str, known: &[&'a str]) -> Option<&'a str> {
    let given = letters(given);
    let slips = |name: &'a str| {
        let spelling = letters(name);
        let most_slips = match spelling.len().min(given.len()) {
            ..3 => 0,
            // Short words that start differently, such as `text` and `next`, are different words.
            3..5 if spelling.chars().next() != given.chars().next() => 0,
            3..8 => 1,
            _ => 2,
        };
        let slips = strsim::osa_distance(&given, &spelling);
        // `bodie` is two slips from `body`, but Jaro-Winkler counts how much of their start they share.
        let is_near = slips <= most_slips
            || slips == 2
                && given.len() > 4
                && given.len().abs_diff(spelling.len()) < 2
                && strsim::jaro_winkler(&given, &spelling) > 0.84;
        is_near.then_some((slips, name))
    };
    known.iter().copied().filter_map(slips).min_by_key(|(slips, _)| *slips).map(|(_, name)| name)
}

#[cfg(test)]
mod tests {
    use super::*;

    const KNOWN: [&str; 9] = [
        "json",
        "form",
        "next",
        "max_wait",
        "max_interval",
        "initial_interval",
        "base_delay_seconds",
        "client_id",
        "client_secret",
    ];

    #[test]
    fn a_slip_another_style_or_a_synonym_finds_its_name() {
        for (given, meant) in [
            ("jsno", "json"),
            ("max_intervl", "max_interval"),
            ("MaxWait", "max_wait"),
            ("max_wait_seconds", "max_wait"),
            ("base_delay", "base_delay_seconds"),
            ("body", "json"),
            ("minInterval", "initial_interval"),
        ] {
            assert_eq!(suggest(given, KNOWN), format!("did you mean `{meant}`?"), "{given}");
        }
    }

    #[test]
    fn anything_else_gets_the_list() {
        for given in
            ["", "x", "text", "giraffe", "refresh_token", "client", "client_key", "max_size", "params", "日本語"]
        {
            assert_eq!(suggest(given, KNOWN), format!("use one of {}", KNOWN.join(", ")), "{given}");
        }
    }
}
