//! `polld wait`: one job, run by the same service as any other, on a database that is then thrown away.

mod flags;
mod inputs;
mod output;
mod screen;

use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep, timeout};

pub use self::flags::{JobFlags, ReachFlags, WaitFlags, explain};
pub use self::inputs::InputFlags;
use self::screen::Screen;
use super::console::{INTERRUPTED, REFUSED, exit_status};
use super::follow::Follower;
use super::rotated_token::TokenSaver;
use super::words::{counted, describe_ending};
use super::{block_on, process, scratch};
use crate::base::text::clean;
use crate::domain::events::delivery::DeliveryRecord;
use crate::domain::keywords::{DeliveryState, Phase, State, Verdict};
use crate::domain::spec::{Admission, JobRequest, JobSpec};
use crate::service::{Action, Error, JobDetails, Service};
use crate::tenants::{DEFAULT_TENANT, Principal};

/// For how long a cancel that the upstream has not taken is tried again.
const CANCEL_TIME: Duration = Duration::from_secs(10);
/// A little over the time that one try of a webhook has.
const WEBHOOK_TIME: Duration = Duration::from_secs(20);
/// What is still in flight at the end is of no more use, so it is not waited for.
const STOP_TIME: Duration = Duration::from_millis(300);

pub fn run(flags: WaitFlags) -> Result<ExitCode, String> {
    // Read before signals are caught, so that Ctrl-C still ends a wait for stdin.
    let ran = flags.job().and_then(|job| block_on(start(flags, job)));
    Ok(ran.unwrap_or_else(|why| {
        eprintln!("polld: {why}");
        REFUSED.into()
    }))
}

/// An error means that nothing was sent.
async fn start(flags: WaitFlags, job: JobRequest) -> Result<ExitCode, String> {
    let stop = process::stop_signal()?;
    let mut reach = flags.reach.0.clone();
    let _folder = scratch::database(&mut reach)?;
    let settings = reach.service_settings()?;
    let service = Service::start(settings).await.map_err(|error| error.to_string())?;
    // It is removed only once nothing writes to it.
    let mut storage = None;
    let credential_file = flags.inputs.credential.clone();
    let mut token_saver = TokenSaver::new(&service, credential_file.as_deref());
    let status = tokio::select! {
        status = run_job(flags, job, &service, &mut storage, stop) => status,
        never = token_saver.keep_saving() => match never {},
    };
    timeout(STOP_TIME, service.drain()).await.ok();
    token_saver.save().await;
    timeout(STOP_TIME, service.close()).await.ok();
    status
}

async fn run_job(
    flags: WaitFlags,
    mut job: JobRequest,
    service: &Arc<Service>,
    storage: &mut Option<tempfile::TempDir>,
    stop: impl Future<Output = ()>,
) -> Result<ExitCode, String> {
    let caller = Principal::trusted(DEFAULT_TENANT);
    let mut stop = std::pin::pin!(stop);
    tokio::select! {
        stored = flags.inputs.store(service, &caller, &mut job) => stored?,
        () = &mut stop => return Ok(INTERRUPTED.into()),
    }
    // Nothing listens here, so no upstream could call back.
    let admission = Admission {
        addresses: &service.tenants.addresses(DEFAULT_TENANT),
        presets: &service.presets,
        has_public_url: false,
    };
    let spec = job.clone().admit(&admission).map_err(explain)?.spec;
    let durations = flags.fields.durations()?;
    *storage = output::prepare_folder(flags.output.as_deref(), &spec)?;
    if let Some(folder) = storage {
        service.store_parts_in(folder.path()).await.map_err(|error| error.to_string())?;
    }

    if !durations.is_empty() {
        service.learn_durations(&caller, &spec.public, durations).await.map_err(|error| error.to_string())?;
    }
    match Follower::register(service, caller, &job).await {
        Ok(job) => {
            let cancels = flags.cancel_on_interrupt();
            let folder = flags.output.unwrap_or_else(|| format!("polld-{}", job.id).into());
            Ok(Wait { job, spec, cancels, folder, screen: Screen::new() }.run(stop).await)
        }
        Err(error) => Err(error.to_string()),
    }
}

struct Wait<'a> {
    job: Follower<'a>,
    spec: JobSpec,
    /// Whether an interrupt is to stop the upstream's work too.
    cancels: bool,
    folder: PathBuf,
    screen: Screen,
}

impl Wait<'_> {
    async fn run(mut self, stop: impl Future<Output = ()>) -> ExitCode {
        if self.spec.webhook.as_ref().is_some_and(|webhook| webhook.fields.secret.is_none()) {
            self.screen.say("note: without webhook.secret, the receiver cannot verify the webhook's signature");
        }
        let finished = tokio::select! {
            finished = self.wait_for_ending() => Some(finished),
            () = stop => None,
        };
        self.screen.end_live_line();
        let status = match finished {
            Some(status) => status,
            None => self.interrupt().await.map(|()| INTERRUPTED.into()),
        };
        status.unwrap_or_else(|error| {
            self.screen.say(&format!("polld: {error}"));
            ExitCode::FAILURE
        })
    }

    async fn wait_for_ending(&mut self) -> Result<ExitCode, Error> {
        let details = loop {
            let (details, steps) = self.job.look().await?;
            self.screen.look_at_downloads(&self.job, &details).await;
            self.screen.show(&self.job, &details, &steps);
            if details.state.has_ended() {
                break details;
            }
            self.job.pause(&details).await;
        };
        self.screen.end_live_line();
        self.screen.say(&describe_ending(&details));
        // The parts go first: whoever reads the result may look for them at once.
        let written = [self.write_parts(details.part_count.unwrap_or(0)).await, self.print_result().await];
        written.iter().filter_map(|outcome| outcome.as_ref().err()).for_each(|why| self.screen.say(why));
        self.settle().await?;
        Ok(match details.state {
            State::Succeeded if written.iter().any(Result::is_err) => ExitCode::FAILURE,
            ending => exit_status(ending),
        })
    }

    async fn write_parts(&self, count: u32) -> Result<(), String> {
        let folder = self.folder.display();
        for index in 0..count {
            let stored = self.job.service.part(&self.job.caller, self.job.id, index).await;
            let part = stored.map_err(|error| format!("cannot read part {index}: {error}"))?;
            let written = output::write_part(part, &self.folder).await;
            written.map_err(|error| format!("cannot write part {index} to {folder}: {error}"))?;
        }
        if count > 0 {
            self.screen.say(&format!("wrote {} to {folder}", counted(count, "part")));
        }
        Ok(())
    }

    async fn print_result(&self) -> Result<(), String> {
        match self.job.service.result(&self.job.caller, self.job.id).await {
            Ok(result) => {
                output::print_result(result).await.map_err(|error| format!("cannot write the result: {error}"))
            }
            // Nothing ever answered the job.
            Err(Error::NotFound(_)) => Ok(()),
            Err(error) => Err(format!("cannot read the result: {error}")),
        }
    }

    /// Work that this command started stops with it. Work that it only watched goes on.
    async fn interrupt(&mut self) -> Result<(), Error> {
        let will_cancel = self.cancels && self.spec.cancel.is_some();
        if !will_cancel && self.job.service.details(&self.job.caller, self.job.id).await?.state == State::Submitting {
            // The reply to a submit that is in flight names work that will be paid for.
            self.job.service.drain().await;
        }
        let (details, steps) = self.job.look().await?;
        self.screen.show(&self.job, &details, &steps);
        let name = upstream_job(&details);
        let is_unfinished = !details.state.has_ended() && details.outcome.is_none();
        let owes_cancel = details.state.has_ended() && details.due.is_some();
        if !(owes_cancel || (is_unfinished && will_cancel)) {
            self.screen.say(&match (is_unfinished, &self.spec.cancel) {
                (false, _) => "interrupted; the output may be incomplete".into(),
                (true, None) => format!("interrupted; {name} is left running, as the job has no cancel request"),
                (true, Some(_)) => format!("interrupted; {name} is left running (--cancel-on-interrupt would stop it)"),
            });
            return Ok(());
        }
        let again = process::stop_signal();
        self.screen.say(&format!("interrupted; canceling {name} (interrupt again to quit at once)"));
        match self.job.service.act(&self.job.caller, self.job.id, &Action::Cancel).await {
            // It may have ended in the meantime.
            Ok(()) | Err(Error::Conflict(_)) => {}
            Err(error) => return Err(error),
        }
        let Ok(again) = again else { return self.settle().await };
        tokio::select! {
            settled = self.settle() => return settled,
            () = again => {}
        }
        self.screen.say(&format!("{name} may still be running"));
        Ok(())
    }

    /// Gives what an ended job still owes its chance to go out.
    async fn settle(&mut self) -> Result<(), Error> {
        self.settle_cancel().await?;
        if self.spec.webhook.is_some() || !self.spec.notify.is_empty() {
            for record in self.first_tries().await? {
                self.screen.say(&describe_delivery(&record));
            }
        }
        Ok(())
    }

    async fn settle_cancel(&mut self) -> Result<(), Error> {
        let (mut deadline, service) = (Instant::now() + CANCEL_TIME, self.job.service);
        let details = loop {
            let (details, steps) = self.job.look().await?;
            self.screen.show(&self.job, &details, &steps);
            let Some(due) = details.due else { break details };
            if details.cancel_awaits_submit {
                // The submit's own timeout bounds this.
                deadline = Instant::now() + CANCEL_TIME;
            } else if service.clock.until(due) >= deadline.saturating_duration_since(Instant::now()) {
                break details;
            }
            self.job.pause(&details).await;
        };
        if details.cancels_upstream {
            let steps = service.history(&self.job.caller, self.job.id).await?;
            let name = upstream_job(&details);
            self.screen.say(&match steps.iter().any(|s| (s.phase, s.verdict) == (Phase::Cancel, Verdict::Canceled)) {
                true => format!("canceled {name}"),
                false => format!("could not cancel {name}; it may still be running"),
            });
        }
        Ok(())
    }

    /// The job's deliveries, once each has had a try or the time for one has passed.
    async fn first_tries(&self) -> Result<Vec<DeliveryRecord>, Error> {
        let deadline = Instant::now() + WEBHOOK_TIME;
        loop {
            let records = self.job.service.deliveries(&self.job.caller, self.job.id).await?;
            if records.iter().all(|record| !record.delivery.attempts.is_empty()) || Instant::now() > deadline {
                return Ok(records);
            }
            sleep(Duration::from_millis(25)).await;
        }
    }
}

fn describe_delivery(DeliveryRecord { delivery, state, due }: &DeliveryRecord) -> String {
    let name = delivery.notify.map_or("the webhook".into(), |index| format!("notify[{index}]"));
    let Some(attempt) = delivery.attempts.last() else { return format!("{name} was not delivered in time") };
    if *state == DeliveryState::Delivered {
        return format!("{name} was delivered");
    }
    let why = attempt.code.map(|code| format!("HTTP {code}")).or(attempt.error.clone()).unwrap_or_default();
    let advice = if due.is_some() { "; only a server tries again" } else { "" };
    format!("{name} was not delivered ({}){advice}", clean(&why))
}

fn upstream_job(details: &JobDetails) -> String {
    match &details.remote_id {
        Some(id) => format!("the upstream's job \"{id}\""),
        None => "the upstream's job".into(),
    }
}
