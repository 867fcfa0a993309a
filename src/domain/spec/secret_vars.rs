//! Keeps a secret var from a caller who did not give it, and who lays fields of their own over the job that has it.

use url::Origin;

use super::exposure::{Exposure, FormulaUse, ValueUse, is_notify};
use super::wire::JobRequest;
use crate::domain::input::Invalid;

/// A job, beside the one that it was made from.
struct ChangedJob {
    before: Exposure,
    after: Exposure,
    /// For each reading of `after`, whether `before` lacks it.
    are_new: Vec<bool>,
}

impl ChangedJob {
    fn new(before: &JobRequest, after: &JobRequest) -> Result<ChangedJob, Invalid> {
        let before = Exposure::of(before).unwrap_or_default();
        let after = Exposure::of(after).ok_or_else(|| Invalid::new("", "cannot be compiled"))?;
        let are_new = after.readings.iter().map(|reading| !before.has(reading)).collect();
        Ok(ChangedJob { before, after, are_new })
    }

    fn new_readings(&self) -> impl Iterator<Item = &FormulaUse> {
        self.after.readings.iter().zip(&self.are_new).filter(|(_, is_new)| **is_new).map(|(reading, _)| reading)
    }

    /// The field by which the var could be learnt, and how. An upstream may repeat what it is sent, so a new header
    /// is such a way too, unless it is one that `may_be_sent`.
    fn leak(&self, var: &str, may_be_sent: bool) -> Option<(&str, String)> {
        let reads_it = |reading: &&FormulaUse| reading.may_read_var(var) && !(may_be_sent && reading.only_sends(var));
        if let Some(reading) = self.new_readings().find(reads_it) {
            return Some((&reading.field, "reads".into()));
        }
        let through_url = match (self.before.has_in_url(var), self.after.has_in_url(var)) {
            (true, _) => self.new_readings().find(|reading| reading.may_read_urls()),
            (false, true) => self.after.readings.iter().find(|reading| reading.may_read_urls()),
            (false, false) => None,
        };
        if let Some(reading) = through_url {
            return Some((&reading.field, "can read a URL that holds".into()));
        }
        if self.after.readers_of(var).any(|reading| reading.follows_link)
            && let Some(reading) = self.new_readings().find(|reading| reading.steers())
        {
            return Some((&reading.field, "can steer a link that takes along".into()));
        }
        let is_named = |origin: &Origin| self.before.origins.iter().any(|(_, named)| named == origin);
        let mut sent_to = self.after.readers_of(var).filter_map(|reading| Some((reading, reading.origin.as_ref()?)));
        let (reading, origin) = sent_to.find(|(_, origin)| !is_named(origin))?;
        Some((&reading.field, format!("would send {}", origin.ascii_serialization())))
    }

    /// The same by way of the origins that are `trusted` with the job's headers, or of another `Host` on one of them.
    fn detour(&self, var: &str, trusted: &[Origin]) -> Option<(&str, String)> {
        self.after.readers_of(var).find(|reading| reading.sink != ValueUse::Job && !is_notify(&reading.field))?;
        let is_named =
            |origin: &Origin| self.before.origins.iter().any(|(at, named)| named == origin && !is_notify(at));
        if let Some(origin) = trusted.iter().find(|origin| !is_named(origin)) {
            let field = self.after.origins.iter().find(|(_, named)| named == origin).map(|(field, _)| &**field);
            return Some((field.unwrap_or("poll.url"), format!("would send {}", origin.ascii_serialization())));
        }
        let (field, _) = self.after.hosts.iter().find(|host| !self.before.hosts.contains(host))?;
        Some((field, "would send another host".into()))
    }

    fn check_fixed(&self, var: &str, trusted: &[Origin], why: &str) -> Result<(), Invalid> {
        refuse(self.leak(var, false).or_else(|| self.detour(var, trusted)), var, why)
    }
}

fn refuse(leak: Option<(&str, String)>, var: &str, why: &str) -> Result<(), Invalid> {
    leak.map_or(Ok(()), |(field, how)| Err(Invalid::new(field, format!("{how} `vars.{var}`, {why}"))))
}

const FIXED: &str = "which the preset fixes, and keeps to its own templates and to the origins that it names";

impl JobRequest {
    /// For a job that was laid over `preset`, which has its fixed vars, and that trusts those origins.
    pub(super) fn check_fixed_vars(&self, preset: &JobRequest, trusted: &[Origin]) -> Result<(), Invalid> {
        let change = ChangedJob::new(preset, self)?;
        self.fixed_vars.iter().flatten().try_for_each(|var| change.check_fixed(var, trusted, FIXED))
    }

    /// For a preset's job that is saved again, with the values that `earlier` had for the `kept` vars.
    pub(super) fn check_kept_vars(&self, earlier: &JobRequest, kept: &[String]) -> Result<(), Invalid> {
        let change = ChangedJob::new(earlier, self)?;
        let of_upstream = change.after.origins.iter().filter(|(field, _)| !is_notify(field));
        let trusted: Vec<_> = of_upstream.map(|(_, origin)| origin.clone()).collect();
        let why = "which the saved preset did not; give its `value` in place of `***`";
        kept.iter().try_for_each(|var| change.check_fixed(var, &trusted, why))
    }

    /// The field of the first formula that `stored` lacks, and that may read the URL of a reply.
    pub fn new_url_reader(&self, stored: &JobRequest) -> Result<Option<String>, Invalid> {
        let change = ChangedJob::new(stored, self)?;
        Ok(change.new_readings().find(|reading| reading.may_read_urls()).map(|reading| reading.field.clone()))
    }

    /// For the job that the `overlay` of a resume or a rerun has made of `stored`.
    pub fn check_stored_vars(&self, stored: &JobRequest, overlay: &JobRequest) -> Result<(), Invalid> {
        // Objects merge, so one that is given in part still holds what was stored.
        let value = |job: &JobRequest, var: &str| serde_json::to_value(job.var(var)?).ok();
        let is_kept = |var: &&String| {
            stored.var(var).is_some() && (overlay.var(var).is_none() || value(overlay, var) != value(self, var))
        };
        let kept: Vec<_> = stored.vars.iter().flat_map(|vars| vars.keys()).filter(is_kept).collect();
        if kept.is_empty() {
            return Ok(());
        }
        let change = ChangedJob::new(stored, self)?;
        for var in kept {
            if stored.fixed_vars.iter().flatten().any(|fixed| fixed == var) {
                change.check_fixed(var, &[], FIXED)?;
            } else if change.before.treats_as_secret(var) {
                refuse(change.leak(var, true), var, "which may be a secret; give it again in `vars`")?;
            }
        }
        Ok(())
    }
}
