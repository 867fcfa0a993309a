//! Status words and rules: a job's own account of what replies mean.

use unicode_normalization::UnicodeNormalization;

use super::formula::{Compiler, Formula, IfAbsent, Moment};
use super::strategy::check_codes;
use super::wire::{RuleFields, StatusFields};
use crate::base::text::clean;
use crate::domain::input::{Invalid, require, scalar_text};
use crate::domain::keywords::{Failure, Outcome, Phase, Verdict};
use crate::expression::{Expression, Name, Scope, Template};
use crate::formats::reply::Reply;

const MAX_WORDS: usize = 200;

pub struct StatusSpec {
    pub from: Option<Formula<Expression>>,
    /// Folded.
    listed: Vec<(String, Verdict)>,
}

/// One spelling for a word in any letter case, and with its accents composed or not.
fn fold(word: &str) -> String {
    if word.is_ascii() { word.to_ascii_lowercase() } else { word.to_uppercase().to_lowercase().nfc().collect() }
}

impl StatusSpec {
    pub fn compile(fields: &StatusFields, compiler: &mut Compiler) -> Result<StatusSpec, Invalid> {
        let mut listed: Vec<(String, Verdict)> = Vec::new();
        for (name, words, verdict) in [
            ("succeeded", &fields.succeeded, Verdict::Succeeded),
            ("failed", &fields.failed, Verdict::Failed),
            ("canceled", &fields.canceled, Verdict::Canceled),
            ("pending", &fields.pending, Verdict::Pending),
        ] {
            for (index, word) in words.iter().flatten().enumerate() {
                let field = format!("status.{name}[{index}]");
                let word = scalar_text(word).map(|word| fold(word.trim())).unwrap_or_default();
                require(index < MAX_WORDS, &field, "a list may hold at most 200 words")?;
                require(!word.is_empty(), &field, "must be a word")?;
                let clashes = listed.iter().any(|(other, meant)| *other == word && *meant != verdict);
                require(!clashes, &field, "is in another list of status words too; keep it in one")?;
                listed.push((word, verdict));
            }
        }
        Ok(StatusSpec { from: compiler.optional(&fields.from, || "status.from".into(), Moment::Reply)?, listed })
    }

    /// The list in which the job itself has the word.
    pub fn listed(&self, word: &str) -> Option<Verdict> {
        if self.listed.is_empty() {
            return None;
        }
        let word = fold(word);
        self.listed.iter().find(|(listed, _)| *listed == word).map(|(_, verdict)| *verdict)
    }

    pub fn has_list(&self, verdict: Verdict) -> bool {
        self.listed.iter().any(|(_, listed)| *listed == verdict)
    }
}

pub struct Rule {
    codes: Vec<u16>,
    phases: Vec<Phase>,
    when: Option<Formula<Expression>>,
    pub then: Verdict,
    message: Option<Formula<Template>>,
    pub delay: Option<f64>,
    pub outcome: Option<Outcome>,
}

/// No longer than the longest hint that polld obeys.
pub fn check_delay(delay: Option<f64>, field: impl FnOnce() -> String) -> Result<Option<f64>, Invalid> {
    match delay {
        Some(seconds) if !(0.0..=86_400.0).contains(&seconds) => {
            Err(Invalid::new(field(), "must be from 0 to 86400 (seconds)"))
        }
        _ => Ok(delay),
    }
}

impl Rule {
    pub fn compile(fields: &RuleFields, index: usize, compiler: &mut Compiler) -> Result<Rule, Invalid> {
        let field = |name| format!("rules[{index}].{name}");
        let codes = fields.codes.clone().unwrap_or_default();
        check_codes(&codes, &field("codes"))?;
        let message = fields
            .message
            .as_deref()
            .map(|text| compiler.template(text, field("message"), Moment::Reply, IfAbsent::IsIgnored));
        if let Some(outcome) = fields.outcome {
            let fits = outcome != Outcome::Succeeded && fields.phases.as_deref() == Some(&[Phase::Fetch]);
            require(fits, &field("outcome"), "must be failed or canceled, in a rule whose only phase is fetch")?;
            let ends_download = matches!(fields.then, Verdict::Succeeded | Verdict::Failed | Verdict::Canceled);
            require(
                ends_download,
                &field("then"),
                "beside outcome, must be succeeded to keep the part or failed to drop it",
            )?;
        }
        Ok(Rule {
            codes,
            phases: fields.phases.clone().filter(|phases| !phases.is_empty()).unwrap_or(vec![Phase::Poll]),
            message: message.transpose()?,
            when: compiler.optional(&fields.when, || field("when"), Moment::Reply)?,
            then: fields.then,
            delay: check_delay(fields.delay, || field("delay"))?,
            outcome: fields.outcome,
        })
    }

    pub fn concerns(&self, phase: Phase, code: u16) -> bool {
        let code_fits = if self.codes.is_empty() { (200..300).contains(&code) } else { self.codes.contains(&code) };
        code_fits && self.phases.contains(&phase)
    }

    pub fn holds(&self, reply: &Reply, scope: &Scope) -> Result<bool, Failure> {
        match &self.when {
            None => Ok(true),
            Some(when) if when.inner.reads(Name::Xml) && reply.xml().is_some() => Ok(when.eval(scope)?.is_true()),
            Some(when) if when.inner.reads(Name::Body) && reply.json().is_some() => Ok(when.eval(scope)?.is_true()),
            Some(when) if when.inner.reads(Name::Body) || when.inner.reads(Name::Xml) => Ok(false),
            Some(when) => Ok(when.eval(scope)?.is_true()),
        }
    }

    pub fn when_reads(&self, name: Name) -> bool {
        self.when.as_ref().is_some_and(|when| when.inner.reads(name))
    }

    /// Whether it could tell one web page from another.
    pub fn reads_markup(&self) -> bool {
        self.when_reads(Name::Text) || self.when_reads(Name::Xml)
    }

    pub fn message(&self, scope: &Scope) -> Option<String> {
        let text = self.message.as_ref()?.text(scope).ok()?;
        Some(clean(text.trim())).filter(|text| !text.is_empty())
    }

    pub fn reads(&self, name: Name) -> bool {
        self.when_reads(name) || self.message.as_ref().is_some_and(|message| message.inner.reads(name))
    }
}

#[cfg(test)]
mod tests {
    use super::fold;

    #[test]
    fn words_match_in_any_case_and_composition() {
        for (listed, sent) in [("terminé", "TERMINE\u{301}"), ("Straße", "STRASSE"), ("tamamlandı", "TAMAMLANDI")] {
            assert_eq!(fold(listed), fold(sent));
        }
        assert_ne!(fold("terminé"), fold("termine"));
    }
}
