//! Hands `verdict` what it needs of a job, and keeps what it learns.

use super::Job;
use super::progress::ReplyKind;
use super::stage::{Stage, Tries};
use crate::base::text::excerpt;
use crate::domain::http::answer::Answer;
use crate::domain::keywords::Phase;
use crate::domain::spec::Rule;
use crate::domain::verdict::detect::Detected;
use crate::domain::verdict::judge::{Judged, judge_by_code, judge_by_rules};
use crate::domain::verdict::{advice, status, until};
use crate::expression::Scope;

const MAX_STATUS_PLACES: usize = 4;

impl Job {
    fn known(&self) -> status::Known<'_> {
        let remote = &self.progress.remote;
        status::Known {
            spec: &self.spec.status,
            status_places: &remote.status_places,
            last_status: remote.last_status.as_deref(),
            last_good_code: remote.last_good_code,
            promises_result: remote.poll_link.as_ref().is_some_and(|link| link.promises_result),
        }
    }

    /// Makes `answer` the scope's reply, with its status word.
    pub(super) fn read_status(&self, answer: &Answer, scope: &mut Scope) -> Detected {
        scope.reply = Some(answer.reply.clone());
        status::read(&self.known(), &answer.reply, scope)
    }

    pub(super) fn note_status_places(&mut self, found: &Detected) {
        let new = status::new_status_places(&self.known(), found);
        self.progress.remote.status_places.extend(new);
        self.progress.remote.status_places.truncate(MAX_STATUS_PLACES);
    }

    pub(super) fn judge_status(&self, answer: &Answer, found: &Detected) -> Judged {
        status::judge(&self.known(), answer, found)
    }

    pub(super) fn judge_by_rules(&self, phase: Phase, answer: &Answer, tries: &Tries, scope: &Scope) -> Option<Judged> {
        judge_by_rules(&self.spec.rules, phase, answer, tries.may_renew(answer.auth), scope)
    }

    pub(super) fn judge_by_code(&self, answer: &Answer, tries: &Tries) -> Option<Judged> {
        judge_by_code(&self.spec.retry, answer, tries.may_renew(answer.auth))
    }

    /// `None` for a job without `until`.
    pub(super) fn judge_by_until(&self, answer: &Answer, tries: &Tries, scope: &Scope) -> Option<Judged> {
        let may_renew = tries.may_renew(answer.auth);
        Some(until::judge(self.spec.until.as_ref()?, &self.spec.retry, answer, may_renew, scope))
    }

    pub(super) fn deciding_rule(&self, judged: &Judged) -> Option<&Rule> {
        self.spec.rules.get(judged.rule?)
    }

    /// Where a job that is about to time out has got to.
    pub(super) fn standing(&self) -> String {
        let attempts = self.progress.attempts;
        let polls = if attempts == 1 { "1 poll".into() } else { format!("{attempts} polls") };
        match (&self.progress.stage, &self.progress.remote.last_status) {
            (Stage::Starting(_), _) => self.naming_step("not submitted yet"),
            _ if self.spec.until.is_some() => format!("until was not true in {polls}"),
            (_, Some(word)) => format!("still \"{}\" after {polls}", excerpt(word)),
            (_, None) => format!("not finished after {polls}"),
        }
    }

    pub(super) fn advice_on_timeout(&self) -> String {
        let remote = &self.progress.remote;
        if self.spec.until.is_some() || (remote.last_status.is_none() && remote.last_good_code.is_none()) {
            return String::new();
        }
        let reply = self.reply(ReplyKind::Poll).map(|reply| &**reply);
        advice::on_timeout(&self.spec.status, remote.last_status.as_deref(), reply)
    }
}
