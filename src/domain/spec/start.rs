//! The requests that start a job's work. They are the job's own, and so are compiled apart from its plan.

use std::ops::Deref;

use url::Url;

use super::formula::{Compiler, Formula, Moment, Site};
use super::reply_reads::ReplySet;
use super::request::RequestSpec;
use super::wire::{RequestFields, StepFields};
use crate::domain::input::Invalid;
use crate::domain::keywords::Phase;
use crate::expression::Expression;

/// The `prepare` steps, then the submit, with what their formulas need.
#[derive(Default)]
pub struct StartSpec {
    requests: Vec<StartRequest>,
    pub reply_reads: ReplySet,
    pub(super) reads_poll_url: bool,
    pub(super) has_formulas: bool,
}

impl Deref for StartSpec {
    type Target = [StartRequest];

    fn deref(&self) -> &[StartRequest] {
        &self.requests
    }
}

/// A `prepare` step, or the submit.
pub struct StartRequest {
    pub name: String,
    pub request: RequestSpec,
    pub when: Option<Formula<Expression>>,
}

impl StartSpec {
    /// The compiler must be new.
    pub(super) fn compile(
        prepare: &Option<Vec<StepFields>>,
        submit: &Option<RequestFields>,
        base_url: Option<&Url>,
        compiler: &mut Compiler,
    ) -> Result<StartSpec, Invalid> {
        let Some(submit) = submit else { return Ok(StartSpec::default()) };
        let steps = prepare.as_deref().unwrap_or_default();
        let mut requests = Vec::with_capacity(steps.len() + 1);
        for (index, step) in steps.iter().enumerate() {
            let field = |name: &str| format!("prepare[{index}].{name}");
            compiler.site = Site::Start(index);
            requests.push(StartRequest {
                name: step.name.trim().to_owned(),
                request: RequestSpec::compile(&step.request, field("request"), Phase::Prepare, base_url, compiler)?,
                when: compiler.optional(&step.when, || field("when"), Moment::Request)?,
            });
        }
        compiler.site = Site::Start(steps.len());
        let request = RequestSpec::compile(submit, "submit".into(), Phase::Submit, base_url, compiler)?;
        requests.push(StartRequest { name: "submit".into(), request, when: None });
        Ok(StartSpec {
            requests,
            reply_reads: compiler.reply_reads.before_polling,
            reads_poll_url: compiler.reads_poll_url,
            has_formulas: compiler.formulas > 0,
        })
    }
}
