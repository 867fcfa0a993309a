//! What a 2xx poll reply says about the work, where no rule has said. Success is never inferred beside evidence against it.

use super::advice::{likely_members, lists_to_join};
use super::detect::{Detected, Subject, UnusableReply, Word, detect, is_web_page, remaining_coding, why_unreadable};
use super::judge::{Finding, Judged};
use super::quote::with_quote;
use super::vocabulary::{is_envelope, is_in, is_surely_final, meaning, suggested_by, suggested_by_status};
use crate::base::text::{clean, excerpt};
use crate::domain::http::answer::Answer;
use crate::domain::keywords::{ErrorCode, Outcome, Verdict};
use crate::domain::spec::StatusSpec;
use crate::expression::{Name, Scope};
use crate::formats::reply::Reply;

const SUCCESS: Finding = Finding::Ended(Outcome::Succeeded);

/// What a job knows before a reply comes: its own account of the status, and what earlier replies have shown.
pub struct Known<'a> {
    pub spec: &'a StatusSpec,
    /// Members that have held a word of progress, and so are the status.
    pub status_places: &'a [String],
    pub last_status: Option<&'a str>,
    pub last_good_code: Option<u16>,
    /// The poll's URL is one where the result itself may be the first thing to appear.
    pub promises_result: bool,
}

/// Finds the status words of the scope's reply, and makes the leading one the scope's `status`.
pub fn read(known: &Known, reply: &Reply, scope: &mut Scope) -> Detected {
    let mut found = Detected::default();
    if let Some(from) = &known.spec.from {
        let text = from.eval(scope).map(|value| value.to_text().map(|text| clean(text.trim())));
        found.failure = text.as_ref().err().cloned();
        let text = text.ok().flatten().filter(|text| !text.is_empty());
        found.words.extend(text.map(|text| Word { text, place: String::new(), subject: Subject::Work }));
    } else {
        found = detect(reply);
        drop_users_data(known, &mut found);
    }
    let word = words_in_known_places(known, &found).first().copied().or(found.words.first());
    scope.status = word.map(|word| word.text.clone());
    found
}

/// Beside a status at the top, `result` and `data` hold the user's own data, which may have a `state` such as "CA".
fn drop_users_data(known: &Known, found: &mut Detected) {
    let Some(top) = found.words.iter().find(|word| wrapper_of(word).is_none()) else { return };
    // An envelope says "success" from the first reply on, while the real status is inside it.
    let had_progress = known.last_status.is_some_and(|word| suggested_by_status(word) == Some(Verdict::Pending));
    let may_be_envelope = is_in("body.status", &top.place) && is_in("ok success", &top.text) && !had_progress;
    found.words.retain(|word| {
        let is_region = word.text.len() == 2 && word.place.to_ascii_lowercase().ends_with(".state");
        let is_data = wrapper_of(word).is_some_and(|wrapper| is_in("result data", wrapper))
            && (!may_be_envelope || is_region)
            && !known.status_places.contains(&word.place)
            && known.spec.listed(&word.text).is_none()
            && matches!(meaning(known.spec, &word.text), None | Some(Verdict::Pending))
            && (suggested_by(&word.text).is_none() || is_envelope(&word.text));
        !is_data
    });
}

/// The `data` of `body.data.state`.
fn wrapper_of(word: &Word) -> Option<&str> {
    Some(word.place.strip_prefix("body.")?.split_once('.')?.0)
}

/// The members that hold a word of progress for the first time: from now on they are the status.
pub fn new_status_places(known: &Known, found: &Detected) -> Vec<String> {
    let wrapped = found.words.iter().filter(|word| wrapper_of(word).is_some());
    let is_new = |word: &&Word| {
        // Beside a real status, `result` is where the data will come, whatever stands there meanwhile.
        let is_placeholder = word.subject == Subject::Result && !has_no_usual_word(known, found);
        evidence(known, word) == Some(Verdict::Pending) && !is_placeholder && !known.status_places.contains(&word.place)
    };
    found.others.iter().chain(wrapped).filter(is_new).map(|word| word.place.clone()).collect()
}

/// `found` is what [`read`] gave.
pub fn judge(known: &Known, answer: &Answer, found: &Detected) -> Judged {
    let reply = &answer.reply;
    if known.spec.from.is_none() {
        return judge_detected(known, answer, found);
    }
    match (&found.failure, found.words.first(), why_from_cannot_read(known.spec, reply)) {
        (None, None, _) if answer.after_303 && reply.code != 202 => judge_after_303(known, reply),
        (_, _, Some(why)) if reply.code != 202 => Judged::new(Finding::Transient, why),
        (Some(failure), ..) => Judged::fatal(failure.clone()),
        (None, Some(word), _) => judge_word(known.spec, &word.text, reply),
        (None, None, _) => Judged::new(Finding::Pending, "status.from finds no word, which is pending"),
    }
}

fn judge_word(spec: &StatusSpec, word: &str, reply: &Reply) -> Judged {
    let quoted = excerpt(word);
    let unknown = |why: &str| {
        let said = with_quote(&format!("the status \"{quoted}\" {why}"), reply);
        let lists = lists_to_join(word, Some(reply));
        Judged::fatal(ErrorCode::UnknownStatus.because(format!("{said}; add it to {lists}, or to status.pending")))
    };
    let says = || format!("the upstream says \"{quoted}\"");
    match meaning(spec, word) {
        Some(Verdict::Pending) if is_surely_final(word) && spec.listed(word).is_none() => {
            unknown("looks final, but is in no list")
        }
        Some(Verdict::Pending) => Judged::new(Finding::Pending, format!("the status \"{quoted}\" is pending")),
        Some(Verdict::Succeeded) => Judged::new(SUCCESS, says()),
        Some(verdict) => Judged::of(verdict, with_quote(&says(), reply)),
        None => unknown("is in no list"),
    }
}

fn why_from_cannot_read(spec: &StatusSpec, reply: &Reply) -> Option<String> {
    let from = spec.from.as_ref()?;
    let reads = |name| from.inner.reads(name);
    let is_readable = (reads(Name::Body) && reply.json().is_some()) || (reads(Name::Xml) && reply.xml().is_some());
    if is_readable || reply.text().trim().is_empty() {
        None
    } else if reads(Name::Body) {
        Some(with_quote("status.from reads the body, but the reply is not JSON", reply))
    } else if reads(Name::Xml) {
        Some(with_quote("status.from reads xml, but the reply is not XML", reply))
    } else {
        let is_coded = reads(Name::Text) && remaining_coding(reply).is_some();
        is_coded.then(|| format!("the reply is {}", UnusableReply::UnknownCoding))
    }
}

/// `status.from` describes the status document, which a 303 has left behind.
fn judge_after_303(known: &Known, reply: &Reply) -> Judged {
    if let Some(kind) = why_unreadable(reply) {
        return Judged::new(Finding::Transient, format!("a 303 led to a reply that is {kind}, with no status"));
    }
    let mut found = detect(reply);
    found.others.splice(..0, std::mem::take(&mut found.words));
    evidence_against(known, &found, reply).unwrap_or_else(|| Judged::new(SUCCESS, "a 303 led to the result"))
}

fn judge_detected(known: &Known, answer: &Answer, found: &Detected) -> Judged {
    let reply = &answer.reply;
    let learned = words_in_known_places(known, found);
    let is_bad_news = |word: &Word| meaning(known.spec, &word.text).is_some_and(Verdict::is_bad_news);
    if reply.code == 202 && !found.words.iter().chain(learned.iter().copied()).any(is_bad_news) {
        return Judged::new(Finding::Pending, "HTTP 202 is pending");
    }
    let judged = match found.words.first() {
        _ if !learned.is_empty() => judge_known_places(known, &learned, reply),
        Some(first) => judge_usual_words(known, first, found, reply),
        None => judge_wordless(known, answer),
    };
    if judged.finding == SUCCESS { evidence_against(known, found, reply).unwrap_or(judged) } else { judged }
}

fn judge_usual_words(known: &Known, first: &Word, found: &Detected, reply: &Reply) -> Judged {
    let meaning = |word: &Word| meaning(known.spec, &word.text);
    let is_ending = |word: &&Word| meaning(word).is_some_and(|verdict| verdict != Verdict::Pending);
    let ending_in_envelope = found.others.iter().find(is_ending).filter(|_| has_no_usual_word(known, found));
    match found.words.iter().find(|other| meaning(other) != meaning(first)).or(ending_in_envelope) {
        Some(other) => ambiguous(format!("{first} but {other}"), reply),
        None => judge_word(known.spec, &first.text, reply),
    }
}

/// Only a word of success in each of them is a success.
fn judge_known_places(known: &Known, words: &[&Word], reply: &Reply) -> Judged {
    if let Some(judged) = words.iter().find_map(|word| judge_bad_news(known, word, reply)) {
        return judged;
    }
    let is_success = |word: &Word| meaning(known.spec, &word.text) == Some(Verdict::Succeeded);
    let deciding = words.iter().find(|word| !is_success(word)).unwrap_or(&words[0]);
    Judged { status: Some(deciding.text.clone()), ..judge_word(known.spec, &deciding.text, reply) }
}

fn judge_wordless(known: &Known, answer: &Answer) -> Judged {
    let reply = &answer.reply;
    match why_unreadable(reply) {
        Some(UnusableReply::WebPage) if known.last_good_code.is_none() => no_status(reply),
        // Asking again would bring the same reply.
        Some(kind @ UnusableReply::DeepJson) => {
            Judged::fatal(ErrorCode::NoStatus.because(format!("the reply is {kind}")))
        }
        Some(kind) => Judged::new(Finding::Transient, format!("the reply is {kind}, with no status")),
        None if known.last_good_code == Some(202) => {
            Judged::new(SUCCESS, "a reply with no status after a 202 is the result")
        }
        None if answer.after_303 => Judged::new(SUCCESS, "a 303 led to the result"),
        None if known.last_status.is_some() => {
            Judged::new(Finding::Transient, "the reply has no status, although earlier ones had")
        }
        None if known.promises_result => Judged::new(SUCCESS, "the submit reply's Location has the result"),
        None => no_status(reply),
    }
}

/// The verdict in place of a success, if anything in the reply speaks against one.
fn evidence_against(known: &Known, found: &Detected, reply: &Reply) -> Option<Judged> {
    let claim = found.words.first().map_or("the reply", |word| &word.place);
    let is_only_word = has_no_usual_word(known, found);
    let is_status_place = |word: &Word| known.status_places.contains(&word.place);
    let is_against = |word: &&Word| match evidence(known, word) {
        Some(verdict) => verdict != Verdict::Succeeded,
        None => is_status_place(word) && !word.text.is_empty() && word.subject != Subject::Result,
    };
    let is_bad_news = |word: &&Word| evidence(known, word).is_some_and(Verdict::is_bad_news);
    let Some(word) = found.others.iter().find(is_bad_news).or_else(|| found.others.iter().find(is_against)) else {
        let doubt = found.doubt.as_ref()?;
        return Some(ambiguous(format!("{claim} looks like success, but {doubt} says otherwise"), reply));
    };
    let is_the_status = word.subject == Subject::Work && (is_only_word || is_status_place(word));
    if evidence(known, word) == Some(Verdict::Pending) && (is_only_word || is_the_status) {
        let pending = Judged::new(Finding::Pending, format!("{word}, which is pending"));
        return Some(Judged { status: Some(word.text.clone()), ..pending });
    }
    let judged = judge_bad_news(known, word, reply).filter(|_| is_the_status);
    judged.or_else(|| Some(ambiguous(format!("{claim} looks like success, but {word}"), reply)))
}

fn judge_bad_news(known: &Known, word: &Word, reply: &Reply) -> Option<Judged> {
    evidence(known, word).filter(|verdict| verdict.is_bad_news())?;
    let said = with_quote(&word.to_string(), reply);
    Some(match meaning(known.spec, &word.text).filter(|verdict| verdict.is_bad_news()) {
        Some(verdict) => Judged { status: Some(word.text.clone()), ..Judged::of(verdict, said) },
        // polld's wider vocabulary is reason enough to stop waiting, but not to report an outcome.
        None => {
            Judged::fatal(ErrorCode::AmbiguousStatus.because(format!("{said}; add it to status.failed or canceled")))
        }
    })
}

/// What a word outside the usual places suggests. The job's own lists come first.
fn evidence(known: &Known, word: &Word) -> Option<Verdict> {
    let ending = meaning(known.spec, &word.text).filter(|verdict| *verdict != Verdict::Pending);
    let suggested = if word.subject == Subject::Work { suggested_by_status } else { suggested_by };
    ending.or_else(|| known.spec.listed(&word.text)).or_else(|| suggested(&word.text))
}

fn has_no_usual_word(known: &Known, found: &Detected) -> bool {
    found.words.iter().all(|word| is_envelope(&word.text) && known.spec.listed(&word.text).is_none())
}

/// The words of the members that are known to be the status, where the usual places have none.
fn words_in_known_places<'f>(known: &Known, found: &'f Detected) -> Vec<&'f Word> {
    let is_status = |word: &&Word| known.status_places.contains(&word.place) && has_no_usual_word(known, found);
    found.others.iter().filter(is_status).collect()
}

fn ambiguous(clash: String, reply: &Reply) -> Judged {
    let said = with_quote(&clash, reply);
    Judged::fatal(ErrorCode::AmbiguousStatus.because(format!("{said}; say which counts, with status.from or rules")))
}

fn no_status(reply: &Reply) -> Judged {
    let what = if is_web_page(reply) { "is an HTML page, with" } else { "has" };
    let said = with_quote(&format!("the reply {what} no status word where polld looks for one"), reply);
    let mend =
        format!("say what ends the job with rules, or where the word is with status.from{}", likely_members(reply));
    Judged::fatal(ErrorCode::NoStatus.because(format!("{said}; {mend}")))
}
