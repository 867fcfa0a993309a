//! Handing an exchange to its job, and passing on what that shows to the rest of the node.

use super::runner::Runner;
use super::state::JobRun;
use crate::base::id::JobId;
use crate::domain::http::answer::Exchange;
use crate::domain::job::history::Step;
use crate::domain::job::{Decision, Job, Task};
use crate::domain::keywords::Verdict;
use crate::domain::pacing::Signal;
use crate::domain::upstream::Lane;
use crate::domain::verdict::quote::without_quotes;
use crate::engine::credentials::secrets::Authorization;
use crate::engine::retry::RETRY_STORE_AFTER;
use crate::store::StoreError;

impl JobRun<'_> {
    /// Hands the exchange to the job. Gives what it says about the upstream as a whole.
    pub async fn decide(
        &mut self,
        task: Task,
        exchange: &Exchange,
        authorization: Option<&Authorization>,
    ) -> Result<Signal, StoreError> {
        let (signal, step) = self.decide_uncounted(task, exchange, authorization).await?;
        self.runner.metrics.count_request(&self.home, step.phase, step.verdict);
        Ok(signal)
    }

    /// The same for a request that other jobs decide on too, and that must be counted once.
    pub async fn decide_uncounted(
        &mut self,
        task: Task,
        exchange: &Exchange,
        authorization: Option<&Authorization>,
    ) -> Result<(Signal, Step), StoreError> {
        let runner = self.runner;
        let bytes = exchange.reply().map_or(0, |reply| reply.body.len());
        let kind = self.compiled.job.learning_kind(&self.home);
        let forecast = match &kind {
            Some(kind) => Box::pin(runner.kinds.forecast(kind)).await,
            None => None,
        };
        let decide =
            |job: &mut Job| runner.with_inputs(forecast.as_deref(), |inputs| job.decide(task, exchange, inputs));
        let decision = match task {
            Task::Poll if self.compiled.job.spec.has_formulas() => self.decide_poll(bytes, decide).await?,
            _ => self.run_job_code(bytes, decide).await,
        };
        if let Some((kind, observation)) = kind.zip(decision.effects.observation) {
            runner.kinds.observe(&kind, observation);
        }
        if let Some(refused) = authorization.filter(|_| decision.refuses_token) {
            refused.drop_token();
        }
        self.unsaved.extend(decision.effects);
        log_step(self.compiled.job.id, &self.home, &decision.step);
        Ok((decision.signal, decision.step))
    }

    /// A poll that ends the polling may turn out to need stored replies. It is then decided again, with them.
    async fn decide_poll(
        &mut self,
        bytes: usize,
        decide: impl Fn(&mut Job) -> Decision,
    ) -> Result<Decision, StoreError> {
        let Runner { store, reply_reader, .. } = &**self.runner;
        loop {
            let (changed, decision) = self.run_on_copy(bytes, &decide).await;
            let Some(set) = changed.lacking_replies() else {
                self.compiled.job = changed;
                return Ok(decision);
            };
            // The reply in hand may be the only word of the ending, so an outage of the database is waited out.
            while let Err(error) = Box::pin(store.jobs().load_replies(reply_reader, &mut self.compiled.job, set)).await
            {
                if !error.is_transient() {
                    return Err(error);
                }
                tokio::time::sleep(RETRY_STORE_AFTER).await;
            }
        }
    }
}

fn log_step(job_id: JobId, lane: &Lane, step: &Step) {
    let tenant = lane.tenant();
    let upstream = lane.name();
    let (phase, verdict) = (step.phase.as_str(), step.verdict.as_str());
    let Step { url, code, delay, .. } = step;
    let reason = || without_quotes(&step.reason);
    if matches!(step.verdict, Verdict::Retry | Verdict::Throttled) {
        tracing::warn!(%job_id, tenant, upstream, phase, url, code, verdict, delay, reason = reason(), "retry");
    } else {
        tracing::debug!(%job_id, tenant, upstream, phase, url, code, verdict, delay, reason = reason(), "request");
    }
}
