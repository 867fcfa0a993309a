//! Checks rows before any is sent, by the rules that the server will apply to them.

use super::job_file::JobFile;
use super::rows::TableRows;
pub use super::state::FirstRows;
use crate::base::id::JobId;
use crate::base::time::Time;
use crate::cli::console::{Error, bar_of, print, say};
use crate::cli::remote::uploads::LocalFile;
use crate::cli::tally::MessageTally;
use crate::cli::wait::explain;
use crate::domain::http::address::AddressRule;
use crate::domain::http::exchange::ByteLimits;
use crate::domain::http::file::FileInfo;
use crate::domain::job::Job;
use crate::domain::job::callback::Callback;
use crate::domain::preview::{self, Script, ScriptedReply};
use crate::domain::spec::wire::FileRef;
use crate::domain::spec::{Admission, CheckedJob, JobRequest, Presets, warnings};
use crate::domain::view::StepView;

const FAULTS_SHOWN: usize = 10;
/// Hiding a shorter value would only garble the text around it.
const SHORTEST_SECRET: usize = 4;
const REQUESTS_SHOWN: usize = 3;
/// What `callback_url` starts with in a request that is only shown.
const PUBLIC_URL: &str = "https://polld.example";

pub struct Checker<'a> {
    pub rows: &'a TableRows,
    pub job_file: &'a JobFile,
    pub table_name: &'a str,
    pub presets: &'a Presets,
    pub addresses: AddressRule,
    pub has_public_url: bool,
    pub credential: Option<String>,
    pub files: &'a [LocalFile],
}

/// Says what is wrong with the rows, if anything is.
pub fn refuse_if_any(faults: &MessageTally, table_name: &str) -> Result<(), Error> {
    faults.lines(FAULTS_SHOWN).iter().for_each(|line| say(&format!("polld: {table_name}, {line}")));
    if faults.total() == 0 { Ok(()) } else { Err(Error::BadInput("nothing was sent".into())) }
}

impl Checker<'_> {
    pub async fn check(&self, chosen: &[usize]) -> Result<FirstRows, Error> {
        let (mut faults, mut upstreams) = (MessageTally::default(), FirstRows::new());
        let bar = bar_of("rows checked", 0, chosen.len() as u64);
        for &row in chosen {
            match self.admit(row) {
                Ok(checked) => drop(upstreams.entry(checked.spec.public.upstream).or_insert(row)),
                Err(why) => drop(faults.add(self.rows.location(row), &why)),
            }
            bar.inc(1);
            // So that an interrupt is noticed.
            tokio::task::coop::consume_budget().await;
        }
        drop(bar);
        refuse_if_any(&faults, self.table_name)?;
        if let Some(&row) = chosen.first() {
            for warning in warnings(&self.admit(row).map_err(Error::BadInput)?.request).into_iter().flatten() {
                say(&format!("warning: {}: {}", warning.field, warning.message));
            }
            self.first_request(row)?;
        }
        Ok(upstreams)
    }

    pub fn admit(&self, row: usize) -> Result<CheckedJob, String> {
        let mut job = self.job_file.tried_job(&self.rows.json(row)?)?;
        super::start::label(&mut job, "", String::new(), self.has_public_url.then(String::new));
        job.credential = self.credential.clone().or(job.credential);
        self.stand_in_for_files(&mut job);
        let admission =
            Admission { addresses: &self.addresses, presets: self.presets, has_public_url: self.has_public_url };
        job.admit(&admission).map_err(explain)
    }

    /// Nothing is uploaded before the rows have passed.
    fn stand_in_for_files(&self, job: &mut JobRequest) {
        let stand_in = |name: String, size, content_type| {
            Some(FileRef::Found(FileInfo { id: String::new(), name, size, sha256: String::new(), content_type }))
        };
        for (name, given) in job.files.iter_mut().flatten().filter(|(_, given)| given.is_some()) {
            *given = stand_in(name.clone(), 0, mime::APPLICATION_OCTET_STREAM.to_string());
        }
        for file in self.files {
            let info = stand_in(file.file_name(), file.size, file.content_type());
            job.files.get_or_insert_default().insert(file.name.clone(), info);
        }
    }

    /// Plays the row's job up to its first request.
    fn first_request(&self, row: usize) -> Result<StepView, Error> {
        let blame = |why: String| Error::BadInput(format!("{}, {}: {why}", self.table_name, self.rows.location(row)));
        let checked = self.admit(row).map_err(blame)?;
        let (now, rng) = (Time::default(), &mut rand::rng());
        let callback = checked.uses_callback.then(|| Callback::new(PUBLIC_URL, rand::random()));
        let job = Job::new(JobId::after(0, now, rng), checked.spec, callback, now);
        let refusal = ScriptedReply { code: Some(400), headers: None, json: None, text: None, shared: None };
        let script = Script::new(vec![refusal], &[]).map_err(|invalid| blame(invalid.to_string()))?;
        let limits = ByteLimits { reply: u64::MAX, parts: u64::MAX };
        let played = preview::play(job, script, limits, now, rng, || true);
        let why = played.error.map(|error| error.message).unwrap_or_default();
        played.steps.into_iter().next().ok_or_else(|| blame(why))
    }

    /// For `--dry-run`. Header values and the job's vars may be secrets, and the output may go to a log.
    pub fn show_first_requests(&self, count: usize) -> Result<(), Error> {
        for row in 0..count.min(REQUESTS_SHOWN) {
            let Some(request) = self.first_request(row)?.request else { continue };
            let job = self.admit(row).map_err(Error::BadInput)?.request;
            let mask = |text: &str| mask_secrets(text, &job);
            print(&format!("{}:", self.rows.title(row)))?;
            print(&format!("  {} {}", request.method, mask(&request.url)))?;
            for (name, value) in &request.headers {
                let is_plain = ["accept", "accept-encoding", "content-type", "user-agent"].contains(&name.as_str());
                print(&format!("  {name}: {}", if is_plain { value } else { "***" }))?;
            }
            request.body.iter().try_for_each(|body| print(&format!("  {}", mask(body))))?;
        }
        Ok(())
    }
}

/// Hides the values of the vars whose names say that they are secrets.
fn mask_secrets(text: &str, job: &JobRequest) -> String {
    let is_secret =
        |name: &str| ["token", "key", "secret", "pass"].iter().any(|word| name.to_lowercase().contains(word));
    let secrets = job.vars.iter().flatten().filter(|(name, _)| is_secret(name));
    let secrets =
        secrets.filter_map(|(_, value)| value.as_ref()?.as_str()).filter(|secret| secret.len() >= SHORTEST_SECRET);
    secrets.fold(text.to_owned(), |text, secret| {
        let encoded: String = url::form_urlencoded::byte_serialize(secret.as_bytes()).collect();
        text.replace(&*secret, "***").replace(&encoded, "***")
    })
}
