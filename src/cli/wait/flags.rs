//! The flags of `polld wait`, and the job that they make.

use std::path::{Path, PathBuf};

use clap::{ArgMatches, Args, Command, CommandFactory, FromArgMatches};

use crate::cli::files;
use crate::config::ServeFlags;
use crate::domain::durations::{LEAST_ENDINGS, check_durations};
use crate::domain::input::{self, Invalid};
use crate::domain::spec::wire::{RequestFields, StatusFields, StrategyFields, Strings, Values};
use crate::domain::spec::{JobRequest, link};
use crate::formats::json::Json;

const EXIT_CODES: &str =
    "Exit status: 0 succeeded, 1 failed, 2 usage or an invalid job, 3 canceled, 124 timed out, 130 interrupted";

/// Flags that may hold secrets are plain strings, checked later: clap would print a bad value.
#[derive(Args)]
#[command(after_help = EXIT_CODES, arg_required_else_help = true, allow_negative_numbers = true)]
#[command(args_override_self = true)]
pub struct WaitFlags {
    /// The URL to poll
    url: Option<String>,
    /// A job as for POST /v1/jobs, in JSON or YAML, or - for JSON on stdin. The other flags are laid over it
    #[arg(long, value_name = "FILE")]
    job: Option<PathBuf>,
    /// Write the fetched parts to this folder, which is made if it is missing [default: polld-ID]
    #[arg(long, short, value_name = "DIR", value_parser = crate::cli::files::folder())]
    pub output: Option<PathBuf>,
    /// Send the job's `cancel` on Ctrl-C or SIGTERM, instead of leaving its work running
    #[arg(long, value_name = "BOOL", num_args = 0..=1, default_missing_value = "true", value_parser = switch)]
    cancel_on_interrupt: Option<Switch>,
    #[command(flatten)]
    pub inputs: super::inputs::InputFlags,
    #[command(flatten)]
    pub fields: JobFlags,
    #[command(flatten)]
    pub reach: ReachFlags,
}

/// The flags that set a job's fields, which `polld run` takes too.
#[derive(Args)]
#[command(about = None, long_about = None)]
pub struct JobFlags {
    /// A header for the job's requests. Repeatable
    #[arg(long, short = 'H', value_name = "NAME: VALUE")]
    header: Vec<String>,
    /// A ready-made job for a known API
    #[arg(long, value_name = "NAME")]
    preset: Option<String>,
    /// A value for the preset or for expressions, such as token=…. Repeatable
    #[arg(long, value_name = "NAME=VALUE")]
    var: Vec<String>,
    /// What URLs without a scheme are appended to
    #[arg(long, value_name = "URL")]
    base_url: Option<String>,
    /// The upstream's own id for the job, for a preset to follow
    #[arg(long, value_name = "ID")]
    remote_id: Option<String>,
    #[command(flatten)]
    status: StatusFlags,
    #[command(flatten)]
    strategy: StrategyFlags,
}

#[derive(Args)]
#[command(next_help_heading = "Status")]
struct StatusFlags {
    /// Succeed at the first reply for which this is true, such as "body.version == '1.4.2'", and wait through any other
    #[arg(long, value_name = "EXPRESSION", conflicts_with_all = ["status_from", "succeeded", "failed", "canceled", "pending"])]
    until: Option<String>,
    /// Where the status word is, such as body.job.state [default: the usual places]
    #[arg(long, value_name = "EXPRESSION")]
    status_from: Option<String>,
    /// The words that mean success, in place of the usual ones
    #[arg(long, value_name = "WORD,…", value_delimiter = ',')]
    succeeded: Vec<String>,
    /// More words that mean failure
    #[arg(long, value_name = "WORD,…", value_delimiter = ',')]
    failed: Vec<String>,
    /// More words that mean canceled
    #[arg(long, value_name = "WORD,…", value_delimiter = ',')]
    canceled: Vec<String>,
    /// The only words that mean pending [default: any other word]
    #[arg(long, value_name = "WORD,…", value_delimiter = ',')]
    pending: Vec<String>,
}

/// None has a default of clap's, which would be laid over the file's or the preset's value.
#[derive(Args)]
#[command(next_help_heading = "Strategy", about = None, long_about = None)]
struct StrategyFlags {
    /// The first sleep [default: 1]
    #[arg(long, value_name = "SECONDS", value_parser = number)]
    initial_interval: Option<f64>,
    /// The cap on a sleep, before jitter [default: 30]
    #[arg(long, value_name = "SECONDS", value_parser = number)]
    max_interval: Option<f64>,
    /// Each sleep is this many times the last [default: 2]
    #[arg(long, value_name = "FACTOR", value_parser = number)]
    multiplier: Option<f64>,
    /// Multiply each sleep by a random 0.5 to 1.5 [default: true]
    #[arg(long, value_name = "BOOL", num_args = 0..=1, default_missing_value = "true", value_parser = switch)]
    jitter: Option<Switch>,
    /// The same as --jitter false
    #[arg(long, overrides_with = "jitter")]
    no_jitter: bool,
    /// Time out when the next poll would be later than this, or `none` [default: 600]
    #[arg(long, value_name = "SECONDS", value_parser = |text: &str| limit(text, number))]
    max_wait: Option<Limit<f64>>,
    /// Time out after this many pending replies, or `none` [default: none]
    #[arg(long, value_name = "N", value_parser = |text: &str| limit(text, whole_number))]
    max_attempts: Option<Limit<u64>>,
    /// The wait before the first poll [default: 0]
    #[arg(long, value_name = "SECONDS", value_parser = number)]
    initial_delay: Option<f64>,
    /// Shorten the last sleep so that one poll is made at --max-wait [default: false]
    #[arg(long, value_name = "BOOL", num_args = 0..=1, default_missing_value = "true", value_parser = switch)]
    final_poll: Option<Switch>,
    /// Time the polls from how long earlier jobs took, as --durations gives them [default: false]
    #[arg(long, value_name = "BOOL", num_args = 0..=1, default_missing_value = "true", value_parser = switch)]
    adaptive: Option<Switch>,
    /// How long earlier jobs took: at least 20. Implies --adaptive
    #[arg(long, value_name = "SECONDS,…", value_delimiter = ',', value_parser = number)]
    durations: Vec<f64>,
    /// Gives each sleep in place of the backoff, or calls give_up("why")
    #[arg(long, value_name = "EXPRESSION")]
    function: Option<String>,
}

/// The flags of `serve` that bear on one job. The others stay at their defaults, whatever the environment says.
pub struct ReachFlags(pub ServeFlags);

impl Args for ReachFlags {
    fn augment_args(command: Command) -> Command {
        const SHARED: [&str; 8] = [
            "presets_dir",
            "allow_network",
            "proxy",
            "no_proxy",
            "ca_file",
            "max_reply_bytes",
            "max_fetch_bytes",
            "max_file_bytes",
        ];
        let serve = ServeFlags::command();
        let shared = serve.get_arguments().filter(|arg| SHARED.contains(&arg.get_id().as_str()));
        command.args(shared.map(|arg| arg.clone().help_heading("As for serve").display_order(100)))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl FromArgMatches for ReachFlags {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let defaults = ServeFlags::command().mut_args(|arg| arg.env(None)).try_get_matches_from(["polld"])?;
        let defaults = ServeFlags::from_arg_matches(&defaults)?;
        Ok(ReachFlags(ServeFlags {
            allow_network: matches.get_many("allow_network").into_iter().flatten().cloned().collect(),
            proxy: matches.get_one("proxy").cloned(),
            presets_dir: matches.get_one("presets_dir").cloned(),
            ca_file: matches.get_one("ca_file").cloned(),
            max_reply_bytes: *matches.get_one("max_reply_bytes").unwrap_or(&defaults.max_reply_bytes),
            max_fetch_bytes: *matches.get_one("max_fetch_bytes").unwrap_or(&defaults.max_fetch_bytes),
            max_file_bytes: *matches.get_one("max_file_bytes").unwrap_or(&defaults.max_file_bytes),
            no_proxy: matches.get_many("no_proxy").into_iter().flatten().cloned().collect(),
            ..defaults
        }))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|flags| *self = flags)
    }
}

/// A flag whose value may be left out. In `--jitter URL`, what it takes for its value is the URL to poll.
#[derive(Clone)]
struct Switch {
    is_on: bool,
    url: Option<String>,
}

fn switch(text: &str) -> Result<Switch, String> {
    match text.trim().to_lowercase().as_str() {
        "true" | "yes" | "on" | "1" => Ok(Switch { is_on: true, url: None }),
        "false" | "no" | "off" | "0" => Ok(Switch { is_on: false, url: None }),
        _ if link::has_scheme(text) => Ok(Switch { is_on: true, url: Some(text.into()) }),
        _ => Err("must be true or false".into()),
    }
}

#[derive(Clone, Copy)]
struct Limit<T>(Option<T>);

fn limit<T>(text: &str, parse: fn(&str) -> Result<T, String>) -> Result<Limit<T>, String> {
    match text.trim().to_lowercase().as_str() {
        "none" | "null" => Ok(Limit(None)),
        _ => parse(text).map(|value| Limit(Some(value))).map_err(|why| format!("{why}, or `none`")),
    }
}

fn number(text: &str) -> Result<f64, String> {
    text.trim().parse().ok().filter(|number: &f64| number.is_finite()).ok_or("must be a number such as 2.5".into())
}

fn whole_number(text: &str) -> Result<u64, String> {
    text.trim().parse().map_err(|_| "must be a whole number".into())
}

impl WaitFlags {
    /// The job file, if any, with the flags laid over it.
    pub fn job(&self) -> Result<JobRequest, String> {
        let url = self.url()?;
        if url.is_none() && self.job.is_none() && self.fields.preset.is_none() {
            return Err("give the URL to poll, or --job FILE; `polld wait --help` says more".into());
        }
        let poll = url.map(|url| RequestFields { url: Some(url.into()), ..Default::default() });
        let filed = self.job.as_deref().map(read_job).transpose()?.unwrap_or_default();
        self.fields.over(JobRequest { poll, ..Default::default() }.over(filed))
    }

    pub fn cancel_on_interrupt(&self) -> bool {
        self.cancel_on_interrupt.as_ref().is_some_and(|switch| switch.is_on)
    }

    fn url(&self) -> Result<Option<&str>, String> {
        let own = [self.cancel_on_interrupt.as_ref().and_then(|switch| switch.url.as_deref()), self.url.as_deref()];
        let mut urls = self.fields.urls().chain(own.into_iter().flatten());
        match (urls.next(), urls.next()) {
            (url, None) => Ok(url),
            _ => Err("give one URL; each `polld wait` runs one job".into()),
        }
    }
}

impl JobFlags {
    pub fn over(&self, mut filed: JobRequest) -> Result<JobRequest, String> {
        let flagged = JobRequest {
            preset: self.preset.clone(),
            base_url: self.base_url.clone(),
            headers: Some(self.headers()?).filter(|headers| !headers.is_empty()),
            vars: Some(self.vars()?).filter(|vars| !vars.is_empty()),
            remote_id: self.remote_id.as_deref().and_then(json_string),
            status: Some(self.status.fields()),
            until: self.status.until.clone(),
            strategy: Some(self.strategy.fields()),
            ..Default::default()
        };
        // Laid over the file, `--max-attempts none` would count as absent and leave the file's limit in force.
        if let (Some(strategy), Some(_)) = (&mut filed.strategy, self.strategy.max_attempts) {
            strategy.max_attempts = None;
        }
        Ok(flagged.over(filed))
    }

    pub fn durations(&self) -> Result<&[f64], String> {
        let durations = &self.strategy.durations;
        check_durations(durations).map_err(|invalid| format!("--{invalid}"))?;
        if (1..LEAST_ENDINGS).contains(&durations.len()) {
            return Err(format!("--durations: give at least {LEAST_ENDINGS}, since fewer say too little"));
        }
        Ok(durations)
    }

    /// Those that followed a switch, and were taken for its value.
    fn urls(&self) -> impl Iterator<Item = &str> {
        let switches = [&self.strategy.jitter, &self.strategy.final_poll, &self.strategy.adaptive];
        switches.into_iter().flatten().filter_map(|switch| switch.url.as_deref())
    }

    fn headers(&self) -> Result<Strings, String> {
        let mut headers = Strings::new();
        for (number, line) in (1..).zip(&self.header) {
            let (name, value) = (line.split_once(':').filter(|(name, _)| !name.trim().is_empty()))
                .ok_or_else(|| format!("-H number {number} must be 'Name: value'"))?;
            let slot = headers.entry(name.trim().to_ascii_lowercase()).or_default();
            *slot = Some(slot.take().map_or(String::new(), |earlier| earlier + ", ") + value.trim());
        }
        Ok(headers)
    }

    fn vars(&self) -> Result<Values, String> {
        let var = |(number, pair): (usize, &String)| match pair.split_once('=') {
            Some((name, value)) if !name.trim().is_empty() => Ok((name.trim().to_owned(), json_string(value))),
            _ => Err(format!("--var number {number} must be NAME=VALUE")),
        };
        (1..).zip(&self.var).map(var).collect()
    }
}

impl StatusFlags {
    fn fields(&self) -> StatusFields {
        let words = |words: &[String]| Some(words.iter().filter_map(|word| json_string(word)).collect());
        StatusFields {
            from: self.status_from.clone(),
            succeeded: words(&self.succeeded),
            failed: words(&self.failed),
            canceled: words(&self.canceled),
            pending: words(&self.pending),
        }
    }
}

impl StrategyFlags {
    fn fields(&self) -> StrategyFields {
        StrategyFields {
            initial_interval: self.initial_interval,
            max_interval: self.max_interval,
            multiplier: self.multiplier,
            jitter: self.jitter.as_ref().map(|switch| switch.is_on).or(self.no_jitter.then_some(false)),
            max_wait: self.max_wait.map(|Limit(seconds)| seconds),
            max_attempts: self.max_attempts.and_then(|Limit(count)| count),
            initial_delay: self.initial_delay,
            final_poll: self.final_poll.as_ref().map(|switch| switch.is_on),
            adaptive: self.adaptive.as_ref().map(|switch| switch.is_on).or(self.durations.first().map(|_| true)),
            function: self.function.clone(),
        }
    }
}

fn json_string(text: &str) -> Option<Json> {
    Json::parse(serde_json::to_vec(text).ok()?.into())
}

fn read_job(path: &Path) -> Result<JobRequest, String> {
    let complain = |why: String| format!("--job {}: {why}", path.display());
    let json = files::read_one(path).map_err(complain)?;
    input::read(&json).map_err(|invalid| complain(explain(invalid)))
}

pub fn explain(invalid: Invalid) -> String {
    if invalid.field.is_empty() { format!("the job {}", invalid.message) } else { invalid.to_string() }
}
