//! Copies the results and parts of ended jobs to a [`Destination`], for `polld jobs download` and `polld run`.

mod bucket;
mod destination;
mod facts;
mod folder;
mod meter;

use std::cell::Cell;
use std::time::{Duration, Instant, SystemTime};

use futures_util::stream::{self, TryStreamExt};
use http::header::{CONTENT_LENGTH, CONTENT_RANGE, CONTENT_TYPE, ETAG, IF_RANGE, RANGE};
use http::{Method, StatusCode};
use indicatif::{HumanBytes, ProgressBar};
use reqwest::Response;
use tokio::time::timeout;

pub use self::destination::Destination;
use self::destination::Draft;
use self::facts::{IncomingFile, SavedFile};
use self::meter::Meter;
use super::console::Error;
use super::remote::client::{Client, PATIENCE};
use super::words::counted;
use crate::base::id::JobId;
use crate::base::time::Time;

const FILES_AT_ONCE_PER_JOB: usize = 4;

/// One of a job's files.
pub struct File {
    /// The index of a part, or `None` for the result.
    pub part: Option<u32>,
    /// Its path in the destination, with `/` between folders.
    pub name: String,
    pub known_by: KnownBy,
}

impl File {
    fn may_be_there(&self) -> bool {
        self.known_by != KnownBy::Nothing
    }
}

/// What shows that the destination has a file already. Files are dated by their job's ending.
#[derive(Clone, Copy, PartialEq)]
pub enum KnownBy {
    /// It has this size, and is no older than the ending. For a name that only one job can have.
    Size(u64),
    /// It has the very date of the ending. For a name that another job may have had.
    Date,
    /// The job has ended since the command began, so the destination is not looked at.
    Nothing,
}

impl KnownBy {
    fn fits(self, saved: &SavedFile, ended: SystemTime) -> bool {
        match self {
            KnownBy::Size(size) => saved.size == size && saved.date >= ended,
            // A power cut can leave a small file empty.
            KnownBy::Date => saved.date == ended && saved.size > 0,
            KnownBy::Nothing => false,
        }
    }
}

pub struct Saver<'a> {
    client: &'a Client,
    destination: Destination,
    /// Its message shows the bytes so far.
    bar: ProgressBar,
    files_saved: Cell<u32>,
    files_skipped: Cell<u32>,
    meter: Meter,
}

impl<'a> Saver<'a> {
    pub fn new(client: &'a Client, destination: Destination, bar: ProgressBar) -> Saver<'a> {
        let (files_saved, files_skipped, meter) = Default::default();
        Saver { client, destination, bar, files_saved, files_skipped, meter }
    }

    /// Saves those of the job's files that the destination lacks. True if there were any.
    pub async fn save(&self, id: JobId, ended: Time, files: &[File]) -> Result<bool, Error> {
        let ended = SystemTime::UNIX_EPOCH + Duration::from_millis(ended.unix_millis().max(0) as u64);
        let has_news = Cell::new(false);
        let save = async |file: &File| {
            let fits = |saved: SavedFile| file.known_by.fits(&saved, ended);
            if file.may_be_there() && self.destination.find(&file.name).await.is_some_and(fits) {
                self.files_skipped.update(|count| count + 1);
                return Ok(());
            }
            self.copy(id, file, ended).await?;
            self.files_saved.update(|count| count + 1);
            has_news.set(true);
            Ok::<_, Error>(())
        };
        stream::iter(files.iter().map(Ok)).try_for_each_concurrent(FILES_AT_ONCE_PER_JOB, &save).await?;
        Ok(has_news.get())
    }

    /// Goes on from where an earlier command, or a connection that broke, has left the file.
    async fn copy(&self, id: JobId, file: &File, date: SystemTime) -> Result<(), Error> {
        let between_tries = Cell::new(file.may_be_there().then(|| self.destination.unfinished(&file.name)).flatten());
        let size_of = |draft: &Option<Draft>| draft.as_ref().map_or(0, |draft| draft.size);
        let attempt = async || {
            let mut draft = between_tries.take();
            loop {
                let before = size_of(&draft);
                match self.receive(id, file, date, &mut draft).await {
                    Err(Error::Unreachable(_)) if size_of(&draft) > before => {}
                    outcome => {
                        between_tries.set(draft);
                        return outcome;
                    }
                }
            }
        };
        let outcome = self.client.retrying(attempt).await;
        let Some(draft) = between_tries.take() else { return outcome };
        if outcome.is_ok() {
            return draft.finish(date).await;
        }
        draft.give_up().await;
        outcome
    }

    /// Asks for the rest of the draft, and begins it anew if the server has another version by now.
    async fn receive(&self, id: JobId, file: &File, date: SystemTime, draft: &mut Option<Draft>) -> Result<(), Error> {
        let id = id.to_string();
        let mut request = match file.part {
            Some(index) => self.client.request(Method::GET, &["jobs", &id, "parts", &index.to_string()], &[]),
            None => self.client.request(Method::GET, &["jobs", &id, "result"], &[]),
        };
        if let Some(Draft { size: size @ 1.., version: Some(version), .. }) = &*draft {
            request = request.header(RANGE, format!("bytes={size}-")).header(IF_RANGE, version);
        }
        let fell_silent = |error: tokio::time::error::Elapsed| self.client.unreachable(&error);
        let mut reply = timeout(PATIENCE, self.client.send(request)).await.map_err(fell_silent)??;
        let incoming = IncomingFile {
            size: header(&reply, CONTENT_LENGTH).and_then(|length| length.parse().ok()),
            version: reply.headers().get(ETAG).cloned(),
            content_type: header(&reply, CONTENT_TYPE).map(Into::into),
            date,
        };
        let is_range = reply.status() == StatusCode::PARTIAL_CONTENT;
        let is_rest_of = |draft: &Draft| {
            let starts_right = |range: &str| range.starts_with(&format!("bytes {}-", draft.size));
            is_range && draft.version == incoming.version && header(&reply, CONTENT_RANGE).is_some_and(starts_right)
        };
        if let Some(outdated) = draft.take_if(|draft| !is_rest_of(draft)) {
            outdated.give_up().await;
        }
        let draft = match draft {
            Some(draft) => draft,
            // A proxy has answered with a range that does not fit. The draft is emptied, so that the next try asks for all.
            None if is_range => {
                self.destination.begin(&file.name, &incoming)?.give_up().await;
                return Err(Error::Unreachable(format!("the server sent the wrong range of {}", file.name)));
            }
            none => none.insert(self.destination.begin(&file.name, &incoming)?),
        };
        let mut metered = self.meter.expect(incoming.size.unwrap_or(0));
        loop {
            let piece = timeout(PATIENCE, reply.chunk()).await.map_err(fell_silent)?;
            let Some(piece) = piece.map_err(|error| self.client.unreachable(&error))? else { return Ok(()) };
            let size = piece.len() as u64;
            draft.write(piece).await?;
            metered.add(size);
            if !self.bar.is_hidden() {
                self.bar.set_message(format!(", {}", self.meter.describe(Instant::now())));
            }
        }
    }

    pub fn summary(&self) -> String {
        format!(
            "saved {} ({}) to {}, and skipped {} that it had",
            counted(self.files_saved.get(), "file"),
            HumanBytes(self.meter.saved.get()),
            self.destination,
            self.files_skipped.get(),
        )
    }
}

fn header(reply: &Response, name: http::HeaderName) -> Option<&str> {
    reply.headers().get(name)?.to_str().ok()
}
