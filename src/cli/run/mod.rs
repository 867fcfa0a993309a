//! `polld run`: one job for each row of a table, with its results in files and its outcome in a report.
//!
//! The jobs themselves are the only state. Each bears the mark of its row, so a later run reads them back, and starts
//! the rows that have none.

mod check;
mod driver;
mod flags;
mod job_file;
mod mentions;
mod names;
mod pauses;
mod plan;
mod report;
mod rows;
mod screen;
mod standing;
mod start;
mod state;
mod table;

use std::cell::RefCell;
use std::process::ExitCode;
use std::time::Duration;

use indicatif::ProgressBar;
use tokio::time::timeout;

use self::check::FirstRows;
use self::driver::RowDriver;
pub use self::flags::RunFlags;
use self::plan::RunPlan;
use self::report::ReportFile;
use self::screen::{RunScreen, rows_counted};
use self::standing::RowStanding;
use self::start::Starter;
use self::state::{RunState, is_retried};
use super::console::{Error, INTERRUPTED, REFUSED, say};
use super::process::{self, Signals};
use super::remote::client::Client;
use super::remote::events::{Feed, JOB_ENDINGS};
use super::rotated_token::TokenSaver;
use super::saving::{Destination, Saver};
use crate::config::LogFormat;
use crate::domain::keywords::State;

/// For how long an interrupted run asks how its rows stand.
const LAST_LOOK_TIME: Duration = Duration::from_secs(60);
/// Programs such as `timeout` signal both a process and its group, so a signal this soon after one is the same.
const ECHO_TIME: Duration = Duration::from_millis(200);

pub async fn run(flags: RunFlags) -> Result<ExitCode, Error> {
    let key = std::env::var("POLLD_KEY").ok();
    let server = flags.url.as_deref().map(|url| Client::new(url, key.as_deref())).transpose()?;
    let plan = RunPlan::read(&flags, server.as_ref()).await?;
    // Checking takes time, so only the rows that may be sent are checked. With no state yet, that is all of them.
    let mut upstreams = None;
    if flags.dry_run || (server.is_none() && !state::file_of(&flags).exists()) {
        upstreams = Some(plan.checker().check(&Vec::from_iter(0..plan.rows.count())).await?);
    }
    if flags.dry_run {
        plan.checker().show_first_requests(plan.count)?;
        say(&format!("checked {}; nothing was sent", rows_counted(plan.rows.count())));
        return Ok(ExitCode::SUCCESS);
    }
    let report = flags.report.as_deref().map(|path| plan.report(path)).transpose()?;
    let destination = match &plan.names {
        Some(names) => {
            Some(Destination::open(&names.folder).await.map_err(|why| Error::BadInput(format!("-o: {why}")))?)
        }
        None => None,
    };

    let mut signals = Signals::listen().map_err(Error::BadInput)?;
    let state = match (server, &flags.url) {
        (Some(client), Some(url)) => RunState::on_server(&flags, url, client.outlasting_outages(), &plan.job_digest)?,
        _ => {
            process::start_logging(LogFormat::Text, tracing::Level::ERROR);
            RunState::in_file(&flags).await?
        }
    };
    let run = TableRun { plan: &plan, state: &state, report, standings: RefCell::default() };
    let status = tokio::select! {
        prepared = run.prepare(upstreams) => prepared.map(Some),
        _ = signals.next() => Ok(None),
    };
    let status = match status {
        Ok(Some((starter, feed))) => Ok(run.run_rows(&starter, feed, destination, &mut signals).await),
        stopped => {
            state.stop_jobs().await;
            stopped.map(|_| INTERRUPTED.into())
        }
    };
    state.close().await;
    status
}

struct TableRun<'a> {
    plan: &'a RunPlan<'a>,
    state: &'a RunState,
    report: Option<ReportFile>,
    standings: RefCell<Vec<RowStanding>>,
}

impl<'a> TableRun<'a> {
    /// Learns how the rows stand, and checks those that may be sent unless that was done. No row is started yet.
    async fn prepare(&self, checked: Option<FirstRows>) -> Result<(Starter<'a>, Feed), Error> {
        let (plan, state, flags) = (self.plan, self.state, self.plan.flags);
        if flags.state.is_none() {
            state.check_owner(&state::file_of(flags)).await?;
        }
        // The feed is opened before the jobs are read, so that a job that ends in between is in one of them.
        let feed = Feed::from_now(&state.client, [&state.filter[..], &[("type", JOB_ENDINGS.into())]].concat()).await?;
        self.read_standings().await?;
        let open: Vec<_> = (0..plan.rows.count()).filter(|row| self.is_open(*row)).collect();
        let upstreams = match checked {
            Some(upstreams) => upstreams,
            None => plan.checker().check(&open).await?,
        };
        let mut starter = plan.starter(state, upstreams);
        if !open.is_empty() {
            plan.store_inputs(&mut starter).await?;
        }
        if state.withdraw_unbegun().await? {
            self.read_standings().await?;
        }
        // A higher rate comes last, or it would let those jobs go as they were.
        if !open.is_empty() {
            state.set_rate(starter.upstreams.keys().map(String::as_str), flags.rate).await?;
        }
        Ok((starter, feed))
    }

    async fn read_standings(&self) -> Result<(), Error> {
        let jobs = self.state.jobs_of(&self.plan.rows).await?;
        let standings = &mut self.standings.borrow_mut();
        standings.resize_with(jobs.len(), RowStanding::default);
        standings.iter_mut().zip(jobs).for_each(|(standing, job)| (standing.job, standing.is_outdated) = (job, false));
        Ok(())
    }

    /// Whether the row has yet to end, or is to be taken up again.
    fn is_open(&self, row: usize) -> bool {
        self.standings.borrow()[row]
            .state()
            .is_none_or(|state| !state.has_ended() || is_retried(state, self.plan.flags))
    }

    /// From here on rows may have been paid for, so the report is written whatever happens.
    async fn run_rows(
        &self,
        starter: &Starter<'_>,
        feed: Feed,
        destination: Option<Destination>,
        signals: &mut Signals,
    ) -> ExitCode {
        let plan = self.plan;
        let ended_before = (0..plan.count).filter(|row| !self.is_open(*row)).count();
        let screen = RunScreen::new(&plan.rows, ended_before, plan.count);
        let saver = destination.map(|destination| Saver::new(&self.state.client, destination, ProgressBar::hidden()));
        let output = plan.names.as_ref().zip(saver.as_ref());
        let driver = RowDriver { starter, output, standings: &self.standings, screen: &screen };
        let driving = async {
            driver.run(plan.count, feed).await?;
            self.state.settle().await;
            Ok::<_, Error>(())
        };
        let outcome = tokio::select! {
            outcome = driving => Some(outcome),
            never = pauses::keep_telling(starter, &screen) => match never {},
            _ = signals.next() => None,
        };
        screen.end_bar();
        // What is known of these is from their start, unless a last look brings news.
        self.standings.borrow_mut().iter_mut().for_each(|row| row.is_outdated |= row.is_awaited);
        tokio::select! {
            () = self.wind_down(outcome.is_none()) => {}
            () = signals.next_after(ECHO_TIME) => {}
        }

        let standings = self.standings.borrow();
        let reported = self.report.as_ref().map_or(Ok(()), |report| report.write(&plan.rows.table, &standings));
        screen.summarize(&standings);
        if let Some(saver) = &saver {
            say(&saver.summary());
        }
        let errors: Vec<_> = outcome.iter().chain([&reported]).filter_map(|result| result.as_ref().err()).collect();
        errors.iter().for_each(|error| say(&format!("polld: {error}")));
        let standings = &standings[..plan.count];
        self.advise(standings, ended_before, outcome.as_ref().is_some_and(Result::is_ok));
        match outcome {
            None => INTERRUPTED.into(),
            Some(_) if errors.is_empty() && standings.iter().all(RowStanding::is_success) => ExitCode::SUCCESS,
            Some(Ok(())) if standings.iter().all(|row| row.job.is_none() && row.trouble.is_some()) => REFUSED.into(),
            Some(_) => ExitCode::FAILURE,
        }
    }

    async fn wind_down(&self, is_interrupted: bool) {
        if is_interrupted {
            say("interrupted; noting how the rows stand (interrupt again to skip that)");
        }
        // The reply to a submit that is in flight names work that will be paid for.
        self.state.stop_jobs().await;
        if let Some(service) = &self.state.service {
            TokenSaver::new(service, self.plan.flags.inputs.credential.as_deref()).save().await;
        }
        if is_interrupted {
            timeout(LAST_LOOK_TIME, self.read_standings()).await.ok();
        }
    }

    /// Says what the next command could be.
    fn advise(&self, standings: &[RowStanding], ended_before: usize, is_complete: bool) {
        let any_is =
            |states: &[State]| standings.iter().any(|row| row.state().is_some_and(|own| states.contains(&own)));
        if ended_before == standings.len() {
            say("every row had run before, so nothing was sent; for a new run, give another --state");
        }
        if !is_complete || any_is(&[State::TimedOut]) || standings.iter().any(|row| row.trouble.is_some()) {
            say("run the same command again to go on; nothing is paid for twice");
        }
        if any_is(&[State::Failed, State::Canceled]) && !self.plan.flags.retry_failed {
            say("add --retry-failed to run the failed rows again");
            if standings.iter().any(|row| row.job.as_ref().is_some_and(|job| job.is_submit_in_doubt())) {
                say("rows with submit_unknown also need --force, since the upstream may have their work");
                say("give --force last: it pays anew for every row that is still failed");
            }
        }
        if self.plan.names.is_none() && self.report.is_none() {
            say("nothing was saved; run it again with -o or --report, which sends nothing twice");
        }
    }
}
