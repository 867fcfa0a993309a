//! What an error tells the caller to set. People follow the first advice that they get, so none may lead to a success
//! that the reply does not bear out.

use super::detect::{contradicts_success, is_web_page, place_of};
use super::quote::tells_of_error;
use super::vocabulary::{
    is_in, is_named_for_work, is_named_like_a_result, is_named_like_a_status, parts_of, suggested_by,
    suggested_by_status,
};
use crate::base::text::excerpt;
use crate::domain::keywords::Verdict;
use crate::domain::spec::StatusSpec;
use crate::formats::json::{Json, Kind};
use crate::formats::reply::Reply;

const LIKELY: &str = " (likely: ";
const NEEDS_LISTS: &str = "so also list its values in status.succeeded and status.failed";
const MAX_SUGGESTED: usize = 4;
const MAX_DEPTH: usize = 3;
/// Members that are looked at in all, however large the reply is.
const MAX_VISITS: usize = 1000;

/// Members under which a reply repeats the request, or tells of the work's steps and not of the whole.
const ASIDES: &str = "spec request input inputs params parameters options config configuration settings args arguments \
    filter filters conditions steps stages history events";
/// Parts of a name that make its status another than the present one of the work.
const QUALIFIERS: &str = "desired target requested expected previous prev initial next http";
/// The last parts of the names under which an envelope tells how the request itself went.
const ENVELOPE_NAMES: &str = "msg message code errmsg errcode retmsg retcode statuscode";

/// A member that might be the status.
struct Candidate {
    place: String,
    /// By its name, and then by its depth. The lowest is the likeliest.
    rank: (u8, usize),
    kind: Kind,
    suggests: Option<Verdict>,
}

/// One pass over a reply.
#[derive(Default)]
struct Survey {
    candidates: Vec<Candidate>,
    has_error: bool,
    visits: usize,
}

impl Survey {
    fn of(reply: &Reply) -> Survey {
        let mut survey = Survey::default();
        let xml = || Some((reply.xml().filter(|_| !is_web_page(reply))?, "xml"));
        if let Some((tree, root)) = reply.json().map(|body| (body, "body")).or_else(xml) {
            survey.has_error = tree.kind() != Kind::String && tells_of_error(tree);
            survey.visit(tree, root, "", 0);
        }
        survey
    }

    /// `name` is the one under which `value` stands.
    fn visit(&mut self, value: &Json, place: &str, name: &str, depth: usize) {
        if depth > MAX_DEPTH || is_in(ASIDES, name) {
            return;
        }
        // Of several items, each one's status is about that item.
        if let [only] = &value.items().take(2).collect::<Vec<_>>()[..] {
            self.visit(only, &format!("{place}[0]"), name, depth + 1);
        }
        let members: Vec<_> = value.members().take(MAX_VISITS.saturating_sub(self.visits)).collect();
        self.visits += members.len();
        let is_envelope = members.iter().any(|(key, member)| is_in("data", key) && member.kind() == Kind::Object);
        for (key, member) in &members {
            self.has_error |= contradicts_success(key, member, true);
            let (place, kind) = (place_of(place, key), member.kind());
            let text = member.as_str().unwrap_or_else(|| member.text().into());
            match kind {
                Kind::Object | Kind::Array => self.visit(member, &place, key, depth + 1),
                Kind::Null => {}
                // A condition's "True" says that the condition holds, and the condition may be `Failed`.
                Kind::String if is_in("true false", &text) => {}
                _ if is_envelope && !is_named_for_work(key) && is_in("ok success true 0 200", &text) => {}
                _ => {
                    let rank = rank_of(key, name, &text).map(|rank| (rank, depth));
                    let suggests = suggested_by_status(&text);
                    self.candidates.extend(rank.map(|rank| Candidate { place, rank, kind, suggests }));
                }
            }
        }
    }

    fn has_bad_news(&self) -> bool {
        self.has_error || self.candidates.iter().any(|member| member.suggests.is_some_and(Verdict::is_bad_news))
    }
}

/// `None` for a member that is surely not the status. `parent` is the name under which its object stands.
fn rank_of(name: &str, parent: &str, text: &str) -> Option<u8> {
    let parts = parts_of(name);
    let last = parts.last()?;
    if is_in(ENVELOPE_NAMES, last) || parts.iter().any(|part| is_in(QUALIFIERS, part)) {
        None
    } else if is_named_for_work(name) || is_named_for_work(&[parent, name].concat()) {
        Some(0)
    } else if is_in("status state phase stage", name) {
        Some(1)
    } else if is_named_like_a_result(name) {
        suggested_by_status(text).map(|_| 3)
    } else if is_named_like_a_status(name) || is_in("phase stage step", last) {
        Some(2)
    } else {
        // Under any other name, a word of success or failure may be an envelope's, or a setting.
        (suggested_by(text) == Some(Verdict::Pending)).then_some(4)
    }
}

/// The members that might be the status, to follow a mention of `status.from`. Empty if there are none.
pub fn likely_members(reply: &Reply) -> String {
    let survey = Survey::of(reply);
    let is_running = survey.candidates.iter().any(|member| member.suggests == Some(Verdict::Pending));
    let is_success_in_doubt = is_running || survey.has_bad_news();
    let mut members = survey.candidates;
    members.retain(|member| !is_success_in_doubt || member.suggests != Some(Verdict::Succeeded));
    members.sort_by_key(|member| member.rank);
    let Some(first) = members.first() else { return String::new() };
    let places: Vec<_> = members.iter().take(MAX_SUGGESTED).map(|member| member.place.as_str()).collect();
    let needs_lists = |what| format!("; {} is {what}, {NEEDS_LISTS}", first.place);
    let more = match first.kind {
        Kind::Number => needs_lists("a number"),
        Kind::Bool => needs_lists("a boolean"),
        _ => String::new(),
    };
    format!("{LIKELY}{}){more}", places.join(", "))
}

/// The first member that [`likely_members`] has named.
pub struct Likeliest<'a> {
    pub place: &'a str,
    pub needs_lists: bool,
}

/// Reads the advice back from an error's message, which is all that is kept of it.
pub fn likeliest_in(message: &str) -> Option<Likeliest<'_>> {
    // What comes before the last closing quote may be the upstream's own words.
    let (before, members) = message.rsplit('”').next()?.split_once(LIKELY)?;
    let is_advice = before.ends_with("with status.from") || before.ends_with("never found a word");
    let place = members.split([',', ')']).next().filter(|_| is_advice)?;
    Some(Likeliest { place, needs_lists: members.contains(NEEDS_LISTS) })
}

/// The lists of endings that an unknown word could belong in.
pub fn lists_to_join(word: &str, reply: Option<&Reply>) -> &'static str {
    let is_bad_news = suggested_by(word).is_some_and(Verdict::is_bad_news);
    if is_bad_news || reply.is_some_and(|reply| Survey::of(reply).has_bad_news()) {
        "status.failed or status.canceled"
    } else {
        "status.succeeded, status.failed or status.canceled"
    }
}

/// Empty, unless the job's own description may be why it never saw the end. `reply` is the latest good poll's.
pub fn on_timeout(spec: &StatusSpec, last_status: Option<&str>, reply: Option<&Reply>) -> String {
    let is_known = |word| spec.listed(word).is_some() || suggested_by_status(word) == Some(Verdict::Pending);
    match (&spec.from, last_status) {
        (Some(from), None) => {
            let likely = reply.map(likely_members).unwrap_or_default();
            format!("; status.from (`{}`) never found a word{likely}", excerpt(from.inner.source()))
        }
        (from, Some(word)) if !is_known(word) => {
            let elsewhere = if from.is_none() { ", or name another member with status.from" } else { "" };
            format!("; if that word ends the work, add it to {}{elsewhere}", lists_to_join(word, reply))
        }
        _ => String::new(),
    }
}
