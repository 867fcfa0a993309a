//! The flags that say which jobs a command is for. The server checks their values.

use clap::Args;

use super::client::QueryPairs;
use crate::base::id::JobId;
use crate::base::time::Time;
use crate::cli::console::Error;

#[derive(Args, Clone, Default)]
#[command(next_help_heading = "Filters")]
pub struct Filters {
    /// One or more states, with commas; `active` is all that have not ended
    #[arg(long, value_name = "STATE,…")]
    pub state: Vec<String>,
    /// Repeat it for jobs that have several
    #[arg(long, value_name = "NAME:VALUE")]
    pub label: Vec<String>,
    #[arg(long, value_name = "NAME")]
    pub group: Option<String>,
    /// The upstream's own id for the job
    #[arg(long, value_name = "ID")]
    remote_id: Option<String>,
    #[arg(long, value_name = "NAME")]
    upstream: Option<String>,
    /// Such as max_wait
    #[arg(long, value_name = "CODE")]
    error_code: Option<String>,
    /// An RFC 3339 time
    #[arg(long, value_name = "TIME")]
    created_after: Option<String>,
    /// An RFC 3339 time
    #[arg(long, value_name = "TIME")]
    created_before: Option<String>,
    /// An RFC 3339 time
    #[arg(long, value_name = "TIME", value_parser = time)]
    pub finished_after: Option<Time>,
    /// Active jobs whose latest request failed for a while or was throttled
    #[arg(long)]
    retrying: bool,
    /// The job's latest webhook: pending, failing or failed
    #[arg(long, value_name = "STATE")]
    delivery: Option<String>,
}

impl Filters {
    pub fn query(&self) -> QueryPairs {
        let single = [
            ("state", (!self.state.is_empty()).then(|| self.state.join(","))),
            ("group", self.group.clone()),
            ("remote_id", self.remote_id.clone()),
            ("upstream", self.upstream.clone()),
            ("error_code", self.error_code.clone()),
            ("created_after", self.created_after.clone()),
            ("created_before", self.created_before.clone()),
            ("finished_after", self.finished_after.map(|time| time.to_string())),
            ("retrying", self.retrying.then(|| "true".into())),
            ("delivery", self.delivery.clone()),
        ];
        let given = single.into_iter().filter_map(|(name, value)| Some((name, value?)));
        given.chain(self.label.iter().map(|label| ("label", label.clone()))).collect()
    }

    /// Without the filters that a job can meet only by the way that it ends.
    pub fn whatever_the_ending(&self) -> Filters {
        Filters { state: Vec::new(), error_code: None, finished_after: None, delivery: None, ..self.clone() }
    }
}

#[derive(Args)]
pub struct Targets {
    /// The jobs, unless filters select them
    #[arg(value_name = "ID", value_parser = job_id)]
    ids: Vec<JobId>,
    #[command(flatten)]
    filters: Filters,
}

pub enum Chosen<'a> {
    Ids(&'a [JobId]),
    Filters(&'a Filters),
}

impl Targets {
    pub fn chosen(&self) -> Result<Chosen<'_>, Error> {
        match (self.ids.is_empty(), self.filters.query().is_empty()) {
            (false, true) => Ok(Chosen::Ids(&self.ids)),
            (true, false) => Ok(Chosen::Filters(&self.filters)),
            (true, true) => Err(Error::BadInput("say which jobs, with an id or with filters such as --group".into())),
            (false, false) => Err(Error::BadInput("give ids or filters, not both".into())),
        }
    }
}

pub fn job_id(text: &str) -> Result<JobId, String> {
    JobId::parse(text).ok_or("not a job's id; `polld jobs list --remote-id ID` finds a job by the upstream's".into())
}

fn time(text: &str) -> Result<Time, String> {
    Time::parse_rfc3339(text.trim()).ok_or("must be an RFC 3339 time, such as 2027-01-31T12:00:00Z".into())
}
