//! Playing a caller's job against replies of their own.

use std::time::{Duration, Instant};

use super::{Error, Service};
use crate::base::id::JobId;
use crate::domain::input::Invalid;
use crate::domain::job::Job;
use crate::domain::preview::{self, Preview, PreviewRequest, Script};
use crate::domain::spec::{Admission, CheckedJob, warnings};
use crate::expression::with_one_budget;
use crate::tenants::{Permission, Principal};

/// A preview of costly expressions stops early, as one of many steps does.
const PREVIEW_TIME: Duration = Duration::from_secs(5);

impl Service {
    pub async fn preview(&self, caller: &Principal, mut request: PreviewRequest) -> Result<Preview, Error> {
        let tenant = caller.tenant_for(Permission::Read)?;
        self.attach_files(tenant, &mut request.job).await?;
        let masked = match &request.job.preset {
            Some(name) => self.masked_presets_for(caller, name).await?,
            None => None,
        };
        let (presets, addresses) = (masked.as_ref().unwrap_or(&self.presets), self.tenants.addresses(tenant));
        let _permit = self.previews.acquire().await;
        let in_job = |invalid: Invalid| invalid.within("job");
        let admit = || with_one_budget(|| request.job.admit(&Admission { presets, ..self.admission(&addresses) }));
        let CheckedJob { spec, request: admitted, uses_callback } =
            tokio::task::block_in_place(admit).map_err(in_job)?;
        self.check_credential(tenant, spec.credential.as_deref()).await?.map_err(in_job)?;
        tokio::task::block_in_place(|| {
            let (now, began, rng) = (self.clock.now(), Instant::now(), &mut rand::rng());
            let job = Job::new(JobId::after(0, now, rng), spec, self.new_callback().filter(|_| uses_callback), now);
            let script = Script::new(request.replies, &request.durations.unwrap_or_default())?;
            let played = preview::play(job, script, self.limits, now, rng, || began.elapsed() < PREVIEW_TIME);
            Ok(Preview { warnings: warnings(&admitted), ..played })
        })
    }
}
