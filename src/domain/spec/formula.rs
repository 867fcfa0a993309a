//! Expressions and templates that know which field they stand in, so that every error names it.

use std::sync::{Arc, LazyLock};

use regex::Regex;

use super::lets::bad_expression;
use super::reply_reads::{ReplyReads, ReplySet};
use super::wire::JobRequest;
use crate::domain::input::{Invalid, require};
use crate::domain::keywords::{ErrorCode, Failure};
use crate::expression::{EvalError, Expression, Form, Lets, Name, Names, Scope, Template, Value};

/// Each is bounded by itself; this bounds their sum.
const MAX_FORMULAS: usize = 400;
const REPLY_NAMES: [Name; 9] =
    [Name::Code, Name::Headers, Name::Body, Name::Text, Name::Xml, Name::Method, Name::Size, Name::Sha256, Name::Md5];

static STRING_LITERAL: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r#"'(\\.|[^'\\])*('|$)|"(\\.|[^"\\])*("|$)"#).expect("it is valid"));
static UNKNOWN_NAME: LazyLock<Regex> = LazyLock::new(|| Regex::new("^(unknown [a-z ]+) `[^`]*`").expect("it is valid"));

pub struct Formula<T> {
    field: String,
    pub inner: Arc<T>,
    /// Messages quote no string of its source.
    is_secret: bool,
}

impl<T> Formula<T> {
    pub fn failure(&self, cause: impl std::fmt::Display) -> Failure {
        ErrorCode::ExpressionError.because(format!("{}: {cause}", self.field))
    }

    fn blame(&self, error: EvalError) -> Failure {
        match error {
            EvalError::GaveUp(why) => ErrorCode::GaveUp.because(why),
            EvalError::Failed(message) if self.is_secret => self.failure(STRING_LITERAL.replace_all(&message, "'…'")),
            EvalError::Failed(message) => self.failure(message),
        }
    }
}

impl Formula<Expression> {
    pub fn eval(&self, scope: &Scope) -> Result<Value, Failure> {
        self.inner.eval(scope).map_err(|error| self.blame(error))
    }

    pub fn eval_noting_names(&self, scope: &Scope) -> Result<(Value, Names), Failure> {
        self.inner.eval_noting_names(scope).map_err(|error| self.blame(error))
    }
}

impl Formula<Template> {
    pub fn text(&self, scope: &Scope) -> Result<String, Failure> {
        self.inner.render(scope).map_err(|error| self.blame(error))
    }

    pub fn value(&self, scope: &Scope) -> Result<Option<Value>, Failure> {
        self.inner.render_value(scope).map_err(|error| self.blame(error))
    }

    pub fn url(&self, scope: &Scope) -> Result<String, Failure> {
        self.inner.render_url(scope).map_err(|error| self.blame(error))
    }
}

/// When a formula is evaluated.
#[derive(Clone, Copy, PartialEq)]
pub enum Moment {
    /// Before a request: `body` and its like are those of the latest stored reply.
    Request,
    /// On a reply that has just come.
    Reply,
    /// On a pending reply, to choose the sleep.
    Pacing,
}

/// What becomes of a template whose value is undefined or null.
#[derive(Clone, Copy, PartialEq)]
pub enum IfAbsent {
    Fails,
    /// If the template is a single `{{ … }}`. Otherwise it fails.
    IsLeftOut,
    IsIgnored,
}

/// The part of the job that a formula belongs to.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Site {
    /// The `prepare` step of this index or, after the last of them, the submit.
    Start(usize),
    Fetch(usize),
    Cancel,
    RemoteId,
    Output,
    Notify,
    /// The request of `poll_many`.
    SharedRequest,
    #[default]
    Other,
}

/// A formula of either form, with its lets written out.
pub enum AnyFormula {
    Expression(Arc<Expression>),
    Template(Arc<Template>),
}

impl AnyFormula {
    pub fn source(&self) -> &str {
        match self {
            AnyFormula::Expression(expression) => expression.source(),
            AnyFormula::Template(template) => template.source(),
        }
    }

    /// `None` if it may read any member of that name.
    pub fn only_members(&self, name: Name) -> Option<&[String]> {
        match self {
            AnyFormula::Expression(expression) => expression.only_members(name),
            AnyFormula::Template(template) => template.only_members(name),
        }
    }

    pub fn may_read_url(&self, name: Name) -> bool {
        match self {
            AnyFormula::Expression(expression) => expression.may_read_url(name),
            AnyFormula::Template(template) => template.may_read_url(name),
        }
    }

    pub fn may_read_var(&self, var: &str) -> bool {
        let reads_row = || self.only_members(Name::Row).is_none_or(|cells| !cells.is_empty());
        self.only_members(Name::Vars).is_none_or(|names| names.iter().any(|name| name == var))
            || (var == "row" && reads_row())
    }
}

/// What one formula needs of the job around it.
pub struct Mention {
    pub field: String,
    pub site: Site,
    pub steps: Vec<String>,
    pub files: Vec<String>,
    pub job_members: Vec<String>,
    /// The names, each with its first member, without which it cannot be rendered.
    pub required: Vec<(Name, Option<String>)>,
    pub compiled: AnyFormula,
}

/// Compiles the formulas of one job, and notes what they need.
#[derive(Default)]
pub struct Compiler {
    pub reply_reads: ReplyReads,
    pub reads_poll_headers: bool,
    pub reads_poll_url: bool,
    pub reads_parts: bool,
    pub reads_links: bool,
    pub reads_ids: bool,
    pub formulas: usize,
    /// The vars that are read outside the steps and the submit. `None` if any may be.
    pub vars_read: Option<Vec<String>>,
    lets: Lets,
    /// Under a preset, the vars that the job has: a header that needs any other is left out.
    preset_vars: Option<Vec<String>>,
    /// That of the formulas that are compiled next.
    pub site: Site,
    /// Gathered only for a job that is being admitted.
    pub mentions: Option<Vec<Mention>>,
}

/// The names of the vars that the job gives, if it has a preset.
pub fn preset_vars(job: &JobRequest) -> Option<Vec<String>> {
    let given = job.vars.iter().flatten().filter(|(_, value)| value.is_some()).map(|(name, _)| name.clone());
    job.preset.is_some().then(|| given.collect())
}

impl Compiler {
    pub fn for_stored(job: &JobRequest, preset_vars: Option<Vec<String>>) -> Compiler {
        Compiler { preset_vars, lets: job.lets(), vars_read: Some(Vec::new()), ..Compiler::default() }
    }

    pub fn for_admission(job: &JobRequest) -> Compiler {
        Compiler { mentions: Some(Vec::new()), ..Compiler::for_stored(job, preset_vars(job)) }
    }

    pub fn expression(&mut self, source: &str, field: String, at: Moment) -> Result<Formula<Expression>, Invalid> {
        let inner = self.lets.compile(source, Form::Expression, Expression::shared);
        let inner = inner.map_err(|error| bad_expression(&field, source, &error))?;
        self.note(|name| inner.reads(name), inner.members(Name::Poll), &field, at)?;
        self.note_vars(inner.only_members(Name::Vars), inner.reads(Name::Row));
        if let Some(mentions) = &mut self.mentions {
            let steps = inner.members(Name::Steps).to_vec();
            mentions.push(Mention {
                field: field.clone(),
                site: self.site,
                steps,
                files: inner.members(Name::Files).to_vec(),
                job_members: Vec::new(),
                required: Vec::new(),
                compiled: AnyFormula::Expression(inner.clone()),
            });
        }
        Ok(Formula { field, inner, is_secret: false })
    }

    pub fn optional(
        &mut self,
        source: &Option<String>,
        field: impl FnOnce() -> String,
        at: Moment,
    ) -> Result<Option<Formula<Expression>>, Invalid> {
        source.as_deref().map(|source| self.expression(source, field(), at)).transpose()
    }

    pub fn template(
        &mut self,
        source: &str,
        field: String,
        at: Moment,
        absent: IfAbsent,
    ) -> Result<Formula<Template>, Invalid> {
        let inner = self.lets.compile(source, Form::Template, Template::shared);
        let inner = inner.map_err(|error| Invalid::new(&field, error.to_string()))?;
        if inner.literal().is_none() {
            self.note(|name| inner.reads(name), inner.members(Name::Poll), &field, at)?;
            self.note_vars(inner.only_members(Name::Vars), inner.reads(Name::Row));
            let may_be_absent =
                absent == IfAbsent::IsIgnored || (absent == IfAbsent::IsLeftOut && inner.is_single_value());
            if let Some(mentions) = &mut self.mentions {
                mentions.push(Mention {
                    field: field.clone(),
                    site: self.site,
                    steps: inner.members(Name::Steps).to_vec(),
                    files: inner.members(Name::Files).to_vec(),
                    job_members: inner.members(Name::Job).to_vec(),
                    required: if may_be_absent { Vec::new() } else { inner.required() },
                    compiled: AnyFormula::Template(inner.clone()),
                });
            }
        }
        Ok(Formula { field, inner, is_secret: false })
    }

    /// For a header's value.
    pub fn secret_template(&mut self, source: &str, field: String) -> Result<Formula<Template>, Invalid> {
        let absent = if self.preset_vars.is_some() { IfAbsent::IsIgnored } else { IfAbsent::Fails };
        match self.template(source, field, Moment::Request, absent) {
            Ok(template) => Ok(Formula { is_secret: true, ..template }),
            Err(invalid) => Err(Invalid::new(invalid.field, UNKNOWN_NAME.replace(&invalid.message, "$1"))),
        }
    }

    pub fn lacks_vars_of(&self, template: &Template) -> bool {
        self.preset_vars
            .as_ref()
            .is_some_and(|given| !template.members(Name::Vars).iter().all(|name| given.contains(name)))
    }

    /// A relative link is followed from the URL of the reply before it.
    pub fn note_link(&mut self) {
        let follows_poll = matches!(self.site, Site::Fetch(_) | Site::Cancel);
        self.note_replies(ReplySet { start: !follows_poll, poll: follows_poll });
    }

    fn note_vars(&mut self, names: Option<&[String]>, reads_row: bool) {
        match (&mut self.vars_read, names) {
            _ if matches!(self.site, Site::Start(_)) => {}
            (Some(read), Some(names)) => read.extend(names.iter().cloned().chain(reads_row.then(|| "row".into()))),
            _ => self.vars_read = None,
        }
    }

    fn note_replies(&mut self, read: ReplySet) {
        let noted = match self.site {
            Site::Start(_) | Site::RemoteId => &mut self.reply_reads.before_polling,
            Site::Fetch(_) | Site::Cancel | Site::Output => &mut self.reply_reads.after_polling,
            Site::SharedRequest | Site::Other => &mut self.reply_reads.in_every_stage,
            Site::Notify => return,
        };
        *noted = *noted | read;
    }

    /// `notify` has names of its own, and lacks those of the job's requests and replies.
    fn check_names(&self, reads: impl Fn(Name) -> bool, field: &str) -> Result<(), Invalid> {
        let is_own = |name: Name| matches!(name, Name::Job | Name::Links);
        let (misplaced, why) = match self.site {
            Site::Notify => (
                Name::ALL
                    .into_iter()
                    .find(|&name| reads(name) && !is_own(name) && !matches!(name, Name::Vars | Name::Row)),
                "is not known in notify, which has `job`, `vars` and `links`: write job.id, job.remote_id, \
                 job.response.json or job.output",
            ),
            _ => (
                Name::ALL.into_iter().find(|&name| reads(name) && is_own(name)),
                "is known only in notify; elsewhere the job's id is `job_id`",
            ),
        };
        misplaced.map_or(Ok(()), |name| Err(Invalid::new(field, format!("`{}` {why}", name.as_str()))))
    }

    fn note(
        &mut self,
        reads: impl Fn(Name) -> bool,
        poll_members: &[String],
        field: &str,
        at: Moment,
    ) -> Result<(), Invalid> {
        self.formulas += 1;
        let is_within_limit = self.mentions.is_none() || self.formulas <= MAX_FORMULAS;
        require(is_within_limit, field, "a job may have at most 400 expressions and templates")?;
        if let Some(name) = [Name::GiveUp, Name::Interval].into_iter().find(|&name| at != Moment::Pacing && reads(name))
        {
            return Err(Invalid::new(field, format!("`{}` is known only in strategy.function", name.as_str())));
        }
        self.check_names(&reads, field)?;
        self.reads_links |= reads(Name::Links);
        require(self.site == Site::Output || !reads(Name::Parts), field, "`parts` is known only in output")?;
        require(
            self.site == Site::SharedRequest || !reads(Name::Ids),
            field,
            "`ids` is known only in poll_many.request",
        )?;
        self.reads_ids |= reads(Name::Ids);
        self.reads_parts |= reads(Name::Parts);
        // After a 304, the function is given the reply that it confirmed.
        let reads_stored = |name| at != Moment::Reply && reads(name);
        let reads_latest = REPLY_NAMES.into_iter().any(reads_stored);
        self.note_replies(ReplySet {
            start: reads_latest || reads(Name::Steps) || reads(Name::Submit),
            poll: reads_latest || reads(Name::Poll),
        });
        let reads_of_poll = |member: &str| {
            reads(Name::Poll) && (poll_members.is_empty() || poll_members.iter().any(|read| read == member))
        };
        self.reads_poll_headers |= reads_of_poll("headers") || reads_stored(Name::Headers);
        self.reads_poll_url |= reads_of_poll("url");
        Ok(())
    }
}
