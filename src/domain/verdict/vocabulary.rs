//! What status words and members' names say about work, in APIs at large. A job's own lists of words outrank it all.

use crate::domain::keywords::Verdict;
use crate::domain::spec::StatusSpec;

const MAX_WORD_BYTES: usize = 64;

// These words are evidence only. Each is in lower case, with nothing between its parts.
const PROGRESS: &str = "running pending queued queuing queueing enqueued inqueue inprogress progress processing \
    inprocess started starting notstarted waiting working executing initializing initialising preparing provisioning \
    creating updating deleting building generating uploading downloading exporting importing validating finalizing \
    stopping canceling cancelling retrying ongoing incomplete notready unfinished busy continuedasnew rendering \
    converting transcoding analyzing";
/// Progress in the status of a job, and ordinary data anywhere else: an account too can be `new` or `active`.
const PROGRESS_OR_DATA: &str = "new created accepted submitted received scheduled active open requested paused \
    suspended held blocked deferred retry unknown";
const FAILURE: &str = "failed failure fail error errors errored faulted fault expired timeout timedout crashed \
    killed rejected exception fatal unsuccessful notok nok ko unstable interrupted terminated abandoned \
    completedwitherrors partiallyfailed partialfailure internalerror notcompleted";
const CANCELLATION: &str = "canceled cancelled aborted dismissed revoked";
/// Nothing went wrong, though the word alone need not mean that the work is over.
const SUCCESS: &str = "succeeded succeed success successful completed complete done finished ok ready passed \
    available";

const NAMES_FOR_WORK: &str = "job task run runtime operation execution process processing build provisioning batch \
    export import request query workflow pipeline lifecycle async";

/// Whether `word`, in any letter case, is one of those that `list` holds between spaces.
pub fn is_in(list: &str, word: &str) -> bool {
    list.split(' ').any(|known| known.eq_ignore_ascii_case(word))
}

/// What a status word decides. `None` if it is in no list, although the job lists its pending words.
pub fn meaning(lists: &StatusSpec, word: &str) -> Option<Verdict> {
    let built_in = || {
        let bare = without_prefix(word);
        let verdict = match bare.to_ascii_lowercase().as_str() {
            "succeeded" | "succeed" | "success" | "successful" | "completed" | "complete" | "done" | "finished"
                if !lists.has_list(Verdict::Succeeded) =>
            {
                Verdict::Succeeded
            }
            "failed" | "fail" | "failure" | "error" | "errored" | "faulted" | "expired" | "timeout" | "timed_out"
            | "timed-out" => Verdict::Failed,
            "canceled" | "cancelled" | "aborted" | "dismissed" => Verdict::Canceled,
            _ => return None,
        };
        lists.listed(bare).or(Some(verdict))
    };
    lists.listed(word).or_else(built_in).or_else(|| (!lists.has_list(Verdict::Pending)).then_some(Verdict::Pending))
}

/// Drops the name of an enumeration, as in `QUERY_STATE_DONE` or `JobStatus.DONE`. Any other prefix stays, since it
/// may name one stage of the work, as in `UPLOAD_COMPLETED`.
fn without_prefix(word: &str) -> &str {
    let names_the_status =
        |prefix: &str| !prefix.contains(' ') && parts_of(prefix).last().is_some_and(|last| is_in("state status", last));
    let separators = word[..word.floor_char_boundary(MAX_WORD_BYTES)].rmatch_indices(['_', '.', '-']);
    separators.map(|(at, _)| at).find(|&at| names_the_status(&word[..at])).map_or(word, |at| &word[at + 1..])
}

fn suggested_by_plain(word: &str) -> Option<Verdict> {
    let lists = [
        (PROGRESS, Verdict::Pending),
        (FAILURE, Verdict::Failed),
        (CANCELLATION, Verdict::Canceled),
        (SUCCESS, Verdict::Succeeded),
    ];
    lists.into_iter().find(|(list, _)| is_in(list, word)).map(|(_, verdict)| verdict)
}

/// What a value suggests, if it is a word about work at all. It reads `IN_PROGRESS`, `timed out`, `JOB_STATE_FAILED`,
/// `TaskFailed` and `error: no room`, but no prose or file name.
pub fn suggested_by(text: &str) -> Option<Verdict> {
    let (word, explanation) = text.trim().split_once(": ").unwrap_or((text.trim(), ""));
    let parts = parts_of_word(word)?;
    let whole = suggested_by_plain(&parts.concat());
    if !explanation.is_empty() {
        return whole.filter(|verdict| *verdict == Verdict::Failed);
    }
    let is_identifier = !word.contains([' ', '-']);
    if whole.is_some() || !is_identifier || is_negated(&parts) {
        return whole;
    }
    let bad_news = parts.iter().filter_map(|part| suggested_by_plain(part)).find(|verdict| verdict.is_bad_news());
    let last_two = suggested_by_plain(&parts[parts.len().saturating_sub(2)..].concat());
    bad_news.or(last_two).or_else(|| suggested_by_plain(parts.last()?))
}

/// As [`suggested_by`], for a member that is known to be about the work.
pub fn suggested_by_status(text: &str) -> Option<Verdict> {
    suggested_by(text).or_else(|| {
        let parts = parts_of_word(text.trim()).filter(|parts| !is_negated(parts))?;
        let is_one_word = parts.len() == 1 || !text.trim().contains([' ', '-']);
        (is_one_word && is_in(PROGRESS_OR_DATA, parts.last()?)).then_some(Verdict::Pending)
    })
}

/// Whether a message or an error's code says only that nothing is wrong: `OK`, `Request successful.`, `no error`, `0`.
pub fn says_all_is_well(text: &str) -> bool {
    let text = text.trim().trim_end_matches(['.', '!']);
    let is_phrase = |parts: Vec<String>| {
        let (whole, is_bad) = (parts.concat(), |part: &String| is_in(FAILURE, part) || is_in(CANCELLATION, part));
        let ends_well = parts.last().is_some_and(|last| is_in("ok success successful successfully succeeded", last));
        is_in(SUCCESS, &whole)
            || is_in("none null noerror noerrors", &whole)
            || (ends_well && parts.len() <= 4 && !is_negated(&parts) && !parts.iter().any(is_bad))
    };
    is_in("0 200 成功 请求成功 操作成功", text) || parts_of_word(text).is_some_and(is_phrase)
}

fn is_negated(parts: &[String]) -> bool {
    parts.iter().any(|part| is_in("no not without never", part))
}

/// `None` for anything but a short word or phrase.
fn parts_of_word(word: &str) -> Option<Vec<String>> {
    let is_word = word.bytes().all(|byte| byte.is_ascii_alphabetic() || b" _-".contains(&byte));
    (word.len() <= MAX_WORD_BYTES && is_word).then(|| parts_of(word))
}

/// The parts of a name in snake case, kebab case or camel case, each in lower case.
pub fn parts_of(name: &str) -> Vec<String> {
    let mut parts = vec![String::new()];
    let mut follows_lower_case = false;
    for character in name.chars().take(MAX_WORD_BYTES) {
        if !character.is_alphabetic() || (character.is_uppercase() && follows_lower_case) {
            parts.push(String::new());
        }
        if let Some(part) = parts.last_mut().filter(|_| character.is_alphabetic()) {
            part.push(character.to_ascii_lowercase());
        }
        follows_lower_case = character.is_lowercase();
    }
    parts.retain(|part| !part.is_empty());
    parts
}

/// Words that end a job in every API that is known to use them, although no default list has them.
pub fn is_surely_final(word: &str) -> bool {
    is_in("revoked rejected crashed killed exception fatal", without_prefix(word))
}

/// What some APIs answer to every request that they understood, whatever has become of the work.
pub fn is_envelope(word: &str) -> bool {
    word.eq_ignore_ascii_case("ok")
}

fn ends_with(name: &str, ending: &str) -> bool {
    name.len() >= ending.len() && name.as_bytes()[name.len() - ending.len()..].eq_ignore_ascii_case(ending.as_bytes())
}

/// The names under which a result, as well as a verdict, may stand.
pub fn is_named_like_a_result(name: &str) -> bool {
    is_in("result outcome conclusion", name)
}

pub fn is_named_like_a_status(name: &str) -> bool {
    ends_with(name, "status") || ends_with(name, "state") || is_named_like_a_result(name)
}

/// Whether a name such as `jobState` says that its status is that of the work, and not of something in the result.
pub fn is_named_for_work(name: &str) -> bool {
    let name: String = name.chars().take(MAX_WORD_BYTES).filter(char::is_ascii_alphabetic).collect();
    let stem = ["status", "state"].into_iter().find(|ending| ends_with(&name, ending));
    stem.is_some_and(|ending| NAMES_FOR_WORK.split(' ').any(|word| ends_with(&name[..name.len() - ending.len()], word)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn words_about_work_are_told_from_data() {
        for (words, expected) in [
            ("Running|IN_PROGRESS|in progress|NotStarted|JOB_STATE_QUEUED|STATE_IN_PROGRESS", Some(Verdict::Pending)),
            (
                "failed| Timed-Out |TaskFailed|FAILED_PRECONDITION|CompletedWithErrors|Error: no room",
                Some(Verdict::Failed),
            ),
            ("REVOKED|canceled_by_user", Some(Verdict::Canceled)),
            ("JOB_STATE_SUCCEEDED|ok", Some(Verdict::Succeeded)),
            ("|42|single|CA|running shoes|error-free|errors.csv|NO_ERROR|the test failed|Pending: a novel", None),
        ] {
            for word in words.split('|') {
                assert_eq!(suggested_by(word), expected, "{word:?}");
            }
        }
        for word in ["New", "active", "JOB_STATE_PAUSED"] {
            assert_eq!((suggested_by(word), suggested_by_status(word)), (None, Some(Verdict::Pending)), "{word}");
        }
    }

    #[test]
    fn names_that_are_about_the_work() {
        for name in ["jobState", "TaskState", "runtimeStatus", "life_cycle_state", "TranscriptionJobStatus"] {
            assert!(is_named_for_work(name), "{name}");
        }
        for name in ["maritalStatus", "state", "result", "job"] {
            assert!(!is_named_for_work(name), "{name}");
        }
    }
}
