//! The flags of `polld run`.

use std::path::PathBuf;

use encoding_rs::Encoding;

use crate::cli::wait::{InputFlags, JobFlags, ReachFlags};

const AFTER_HELP: &str = "Run it again, and only new and changed rows are sent.
Exit status: 0 every row succeeded, 1 some did not, 2 nothing was sent, 130 interrupted";

#[derive(clap::Args)]
#[command(after_help = AFTER_HELP, arg_required_else_help = true, allow_negative_numbers = true)]
#[command(args_override_self = true)]
pub struct RunFlags {
    /// The job, in JSON or YAML, with {{ row.COLUMN }} where the rows differ; - for JSON on stdin
    #[arg(value_name = "JOB")]
    pub job: PathBuf,
    /// The table: CSV or TSV, or JSON Lines if the name ends in .jsonl
    #[arg(long, value_name = "FILE")]
    pub rows: PathBuf,
    /// Where results go: a folder, s3://BUCKET/PREFIX, or a template such as 'pages/{{ row.sku }}.html'
    #[arg(long, short, value_name = "PATH", value_parser = crate::cli::files::folder_or_bucket())]
    pub output: Option<PathBuf>,
    /// Write the table here, with each row's state, error, files and output
    #[arg(long, value_name = "FILE")]
    pub report: Option<PathBuf>,
    /// Have at most this many rows under way at once
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    pub max_active: Option<u32>,
    /// Send the upstream at most this many requests a second
    #[arg(long, value_name = "N", value_parser = rate)]
    pub rate: Option<f64>,
    /// Check every row and show the first requests, but send nothing
    #[arg(long)]
    pub dry_run: bool,
    /// Run only the first N rows
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    pub limit: Option<u32>,
    /// Run failed and canceled rows again, unless their work may still be running
    #[arg(long)]
    pub retry_failed: bool,
    /// With --retry-failed, start them anew even so, which may be paid for twice
    #[arg(long, requires = "retry_failed")]
    pub force: bool,
    /// Know a row by this column, so that cells which the job does not read may change
    #[arg(long, value_name = "COLUMN")]
    pub key: Option<String>,
    /// The file that remembers what has run [default: ROWS.polld.db]. With --url, the run's name there
    #[arg(long, value_name = "FILE")]
    pub state: Option<PathBuf>,
    /// The table's encoding, such as windows-1252 [default: UTF-8, or UTF-16 with a BOM]
    #[arg(long, value_name = "NAME", value_parser = encoding)]
    pub encoding: Option<&'static Encoding>,
    /// Run on this server, with the key in POLLD_KEY
    #[arg(long)]
    pub url: Option<String>,
    #[command(flatten)]
    pub inputs: InputFlags,
    #[command(flatten)]
    pub fields: JobFlags,
    #[command(flatten)]
    pub reach: ReachFlags,
}

fn rate(text: &str) -> Result<f64, &'static str> {
    let rate = text.trim().parse().ok().filter(|rate: &f64| rate.is_finite() && *rate > 0.0);
    rate.ok_or("must be a number above 0, such as 5 or 0.5")
}

fn encoding(name: &str) -> Result<&'static Encoding, &'static str> {
    Encoding::for_label_no_replacement(name.as_bytes())
        .ok_or("is not known; try windows-1252, windows-1251, macintosh, shift_jis, gbk or utf-16le")
}
