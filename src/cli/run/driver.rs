//! Takes the rows from waiting to done: starts as many as may be active, learns of their endings from the feed, and
//! saves their files meanwhile.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::time::Duration;

use futures_util::future::try_join;
use futures_util::{StreamExt, TryStreamExt, stream};
use tokio::sync::mpsc::{self, UnboundedSender};

use super::names::{FileNames, PartName};
use super::screen::RunScreen;
use super::standing::{RowJob, RowProblem, RowStanding};
use super::start::{StartOutcome, Starter};
use super::state::{is_retried, row_of};
use crate::base::id::JobId;
use crate::cli::console::Error;
use crate::cli::remote::client::WAIT_SECONDS;
use crate::cli::remote::events::{Feed, jobs_in};
use crate::cli::saving::{File, KnownBy, Saver};
use crate::domain::keywords::State;
use crate::domain::view::JobView;
use crate::formats::filename;

/// The server takes more, but holds about 10 kB for each job of a request.
const ROWS_STARTED_AT_ONCE: usize = 250;
const ROWS_SAVED_AT_ONCE: usize = 8;
const RETRIES_AT_ONCE: usize = 32;
/// How long to wait for an ending before a quota is tried again. Other people's jobs may have made room.
const SECONDS_AT_QUOTA: u32 = 5;
/// While no row waits for a place, endings that come within this time share one read of the feed.
const PAUSE_BETWEEN_READS: Duration = Duration::from_millis(20);

pub struct RowDriver<'a> {
    pub starter: &'a Starter<'a>,
    pub output: Option<(&'a FileNames, &'a Saver<'a>)>,
    pub standings: &'a RefCell<Vec<RowStanding>>,
    pub screen: &'a RunScreen<'a>,
}

/// A row that needs nothing more from the upstream.
struct EndedRow {
    row: usize,
    is_from_earlier_run: bool,
}

/// The rows that have yet to end.
struct Open {
    waiting: VecDeque<usize>,
    active: usize,
    ended: UnboundedSender<EndedRow>,
}

impl Open {
    fn end(&self, row: usize, is_from_earlier_run: bool) {
        // The receiver is gone only when the run is failing already.
        self.ended.send(EndedRow { row, is_from_earlier_run }).ok();
    }
}

impl RowDriver<'_> {
    /// Runs the first `count` rows. `feed` was opened before their standings were read.
    pub async fn run(&self, count: usize, feed: Feed) -> Result<(), Error> {
        let (ended, mut endings) = mpsc::unbounded_channel();
        let mut open = Open { waiting: VecDeque::new(), active: 0, ended };
        for (row, standing) in self.standings.borrow_mut().iter_mut().enumerate().take(count) {
            match standing.state() {
                Some(state) if !state.has_ended() => {
                    standing.is_awaited = true;
                    open.active += 1;
                }
                Some(state) if !is_retried(state, self.starter.flags) => open.end(row, true),
                _ => open.waiting.push_back(row),
            }
        }
        let endings = stream::poll_fn(|context| endings.poll_recv(context)).map(Ok);
        let finishing = endings.try_for_each_concurrent(ROWS_SAVED_AT_ONCE, |ended| self.finish(ended));
        try_join(self.start_and_watch(open, feed), finishing).await.map(drop)
    }

    async fn start_and_watch(&self, mut open: Open, mut feed: Feed) -> Result<(), Error> {
        let most_active = self.starter.flags.max_active.map_or(usize::MAX, |most| most as usize);
        let mut batch_size = ROWS_STARTED_AT_ONCE;
        loop {
            let room = most_active.saturating_sub(open.active).min(batch_size).min(open.waiting.len());
            let batch: Vec<_> = open.waiting.drain(..room).collect();
            let is_at_quota = !self.start(&batch, &mut open).await?;
            if open.waiting.is_empty() && open.active == 0 {
                return Ok(());
            }
            let wait_seconds = match open.waiting.is_empty() || open.active >= most_active {
                _ if is_at_quota => SECONDS_AT_QUOTA,
                true => WAIT_SECONDS,
                false => 0,
            };
            let events = self.take_endings(&mut feed, wait_seconds, &mut open).await?;
            batch_size = if is_at_quota { events.max(1) } else { batch_size * 2 }.min(ROWS_STARTED_AT_ONCE);
            if events == 0 && wait_seconds == WAIT_SECONDS {
                self.give_up_deleted(&mut feed, &mut open).await?;
            } else if open.waiting.is_empty() && open.active > 0 {
                tokio::time::sleep(PAUSE_BETWEEN_READS).await;
            }
        }
    }

    /// False if a quota made some of the rows wait on.
    async fn start(&self, batch: &[usize], open: &mut Open) -> Result<bool, Error> {
        let (mut new, mut retries) = (Vec::new(), Vec::new());
        for &row in batch {
            match &self.standings.borrow()[row].job {
                Some(job) => retries.push((row, self.starter.plan_retry(job))),
                None => new.push(row),
            }
        }
        let retry = async |(row, plan)| self.starter.retry(row, plan).await.map(|start| (row, start));
        // If the run stops before the replies have come, these rows may or may not have started.
        let set_outdated = |to| batch.iter().for_each(|&row| self.standings.borrow_mut()[row].is_outdated = to);
        set_outdated(true);
        let mut starts: Vec<_> = stream::iter(retries).map(retry).buffered(RETRIES_AT_ONCE).try_collect().await?;
        let registered = self.starter.register(&new).await;
        set_outdated(matches!(registered, Err(Error::Unreachable(_))));
        starts.extend(new.iter().copied().zip(registered?));

        let mut later = Vec::new();
        for (row, start) in starts {
            let standing = &mut self.standings.borrow_mut()[row];
            match start {
                StartOutcome::Later => {
                    later.push(row);
                    continue;
                }
                StartOutcome::Going(job) => {
                    standing.is_awaited = !job.state.has_ended();
                    standing.job = Some(job);
                }
                StartOutcome::Refused(why) if standing.job.is_some() => self.screen.note_not_retried(row, &why),
                StartOutcome::Refused(why) => standing.trouble = Some(RowProblem::new("refused", &why)),
            }
            if standing.is_awaited { open.active += 1 } else { open.end(row, false) }
        }
        later.iter().rev().for_each(|row| open.waiting.push_front(*row));
        Ok(later.is_empty())
    }

    /// Gives how many events there were.
    async fn take_endings(&self, feed: &mut Feed, wait_seconds: u32, open: &mut Open) -> Result<usize, Error> {
        let events = feed.next(&self.starter.state.client, wait_seconds).await?;
        for job in jobs_in(&events)? {
            let Some(row) = row_of(&job, self.starter.rows) else { continue };
            let standing = &mut self.standings.borrow_mut()[row];
            // The feed may still hold the ending from before a retry.
            if standing.is_awaited
                && standing.job.as_ref().is_some_and(|known| known.id == job.id && known.run <= job.run)
            {
                standing.job = Some(RowJob::new(&job));
                standing.is_awaited = false;
                open.active -= 1;
                open.end(row, false);
            }
        }
        Ok(events.len())
    }

    /// A job that someone has deleted leaves no event, and would be waited for for ever.
    async fn give_up_deleted(&self, feed: &mut Feed, open: &mut Open) -> Result<(), Error> {
        if self.starter.state.count(&[("state", "active".into())]).await?.total > 0 {
            return Ok(());
        }
        while self.take_endings(feed, 0, open).await? > 0 {}
        for (row, standing) in self.standings.borrow_mut().iter_mut().enumerate().filter(|(_, row)| row.is_awaited) {
            let trouble = RowProblem::new("deleted", "its job was deleted from the server; run again to start it anew");
            *standing = RowStanding { trouble: Some(trouble), ..RowStanding::default() };
            open.end(row, false);
        }
        open.active = 0;
        Ok(())
    }

    async fn finish(&self, EndedRow { row, is_from_earlier_run }: EndedRow) -> Result<(), Error> {
        let saved = self.save(row, if is_from_earlier_run { KnownBy::Date } else { KnownBy::Nothing }).await;
        let standing = &mut self.standings.borrow_mut()[row];
        match saved {
            Ok(paths) => standing.files = paths.join("\n").into(),
            Err(error @ Error::Unreachable(_)) => return Err(error),
            // The job keeps its result, so the next run writes it.
            Err(error) => standing.trouble = Some(RowProblem::new("not_saved", &error.to_string())),
        }
        self.screen.show_ending(row, standing, is_from_earlier_run);
        Ok(())
    }

    /// Saves a succeeded row's parts, or its result if it has none, and gives their paths.
    async fn save(&self, row: usize, known_by: KnownBy) -> Result<Vec<String>, Error> {
        let succeeded = |job: &RowJob| {
            let has_files = job.state == State::Succeeded && (job.part_count > 0 || job.has_result);
            has_files.then_some((job.id, job.finished_at, job.part_count))
        };
        let job = self.standings.borrow()[row].job.as_deref().and_then(succeeded);
        let (Some((names, saver)), Some((id, ended, part_count))) = (self.output, job) else { return Ok(Vec::new()) };
        let parts = match names.needs_parts {
            true => self.part_names(id).await?,
            false => (0..part_count.max(1)).map(|index| PartName { index, ..PartName::default() }).collect(),
        };
        let named = names.of(self.starter.rows, row, &parts).map_err(|why| Error::CannotWrite(format!("-o {why}")))?;
        let file =
            |(name, part): (String, &PartName)| File { part: (part_count > 0).then_some(part.index), name, known_by };
        let files: Vec<_> = named.into_iter().zip(&parts).map(file).collect();
        saver.save(id, ended, &files).await?;
        Ok(files.iter().map(|file| names.folder.join(&file.name).to_string_lossy().into()).collect())
    }

    async fn part_names(&self, id: JobId) -> Result<Vec<PartName>, Error> {
        let job: JobView = self.starter.state.client.get(&["jobs", &id.to_string()], &[]).await?;
        let parts = job.parts.unwrap_or_default();
        if parts.is_empty() {
            let filename = filename::of_result("result", job.response.and_then(|reply| reply.content_type).as_deref());
            return Ok(vec![PartName { index: 0, name: "result".into(), filename }]);
        }
        Ok(parts
            .into_iter()
            .map(|part| PartName { index: part.index, name: part.name, filename: part.filename })
            .collect())
    }
}
