//! Copies the results and parts of ended jobs to a [`Destination`], for `polld jobs download` and `polld run`.

mod destination;

use std::cell::Cell;
use std::time::{Duration, SystemTime};

use futures_util::stream::{self, TryStreamExt};
use http::Method;
use indicatif::{HumanBytes, ProgressBar};
use tokio::time::timeout;

pub use self::destination::Destination;
use self::destination::Saved;
use super::console::Error;
use super::follow::counted;
use super::remote::client::{Client, PATIENCE};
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

/// What shows that the destination has a file already. Files are dated by their job's ending.
#[derive(Clone, Copy)]
pub enum KnownBy {
    /// It has this size, and is no older than the ending. For a name that only one job can have.
    Size(u64),
    /// It has the very date of the ending. For a name that another job may have had.
    Date,
}

impl KnownBy {
    fn fits(self, saved: &Saved, ended: SystemTime) -> bool {
        match self {
            KnownBy::Size(size) => saved.size == size && saved.date >= ended,
            // A power cut can leave a small file empty.
            KnownBy::Date => saved.date == ended && saved.size > 0,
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
    bytes_saved: Cell<u64>,
}

impl<'a> Saver<'a> {
    pub fn new(client: &'a Client, destination: Destination, bar: ProgressBar) -> Saver<'a> {
        let (files_saved, files_skipped, bytes_saved) = Default::default();
        Saver { client, destination, bar, files_saved, files_skipped, bytes_saved }
    }

    /// Saves those of the job's files that the destination lacks. True if there were any.
    pub async fn save(&self, id: JobId, ended: Time, files: &[File]) -> Result<bool, Error> {
        let ended = SystemTime::UNIX_EPOCH + Duration::from_millis(ended.unix_millis().max(0) as u64);
        let has_news = Cell::new(false);
        let save = async |file: &File| {
            if self.destination.find(&file.name).await.is_some_and(|saved| file.known_by.fits(&saved, ended)) {
                self.files_skipped.update(|count| count + 1);
                return Ok(());
            }
            self.client.retrying(async || self.copy(id, file, ended).await).await?;
            self.files_saved.update(|count| count + 1);
            has_news.set(true);
            Ok::<_, Error>(())
        };
        stream::iter(files.iter().map(Ok)).try_for_each_concurrent(FILES_AT_ONCE_PER_JOB, &save).await?;
        Ok(has_news.get())
    }

    async fn copy(&self, id: JobId, file: &File, date: SystemTime) -> Result<(), Error> {
        let id = id.to_string();
        let request = match file.part {
            Some(index) => self.client.request(Method::GET, &["jobs", &id, "parts", &index.to_string()], &[]),
            None => self.client.request(Method::GET, &["jobs", &id, "result"], &[]),
        };
        let fell_silent = |error: tokio::time::error::Elapsed| self.client.unreachable(&error);
        let mut reply = timeout(PATIENCE, self.client.send(request)).await.map_err(fell_silent)??;
        let mut draft = self.destination.begin(&file.name).await?;
        loop {
            let piece = timeout(PATIENCE, reply.chunk()).await.map_err(fell_silent)?;
            let Some(piece) = piece.map_err(|error| self.client.unreachable(&error))? else { break };
            draft.write(&piece).await?;
            self.bytes_saved.update(|bytes| bytes + piece.len() as u64);
            if !self.bar.is_hidden() {
                self.bar.set_message(format!(", {}", HumanBytes(self.bytes_saved.get())));
            }
        }
        draft.finish(date).await
    }

    pub fn summary(&self) -> String {
        format!(
            "saved {} ({}) to {}, and skipped {} that it had",
            counted(self.files_saved.get(), "file"),
            HumanBytes(self.bytes_saved.get()),
            self.destination,
            self.files_skipped.get(),
        )
    }
}
