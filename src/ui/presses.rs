//! Makes one action of a double click.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use tokio::sync::OnceCell;

use super::notice::PageNotice;
use crate::service::Error;
use crate::tenants::Principal;

const DOUBLE_CLICK_TIME: Duration = Duration::from_millis(800);

#[derive(PartialEq, Eq, Hash)]
struct Press {
    tenant: String,
    button: &'static str,
    url: String,
}

struct FirstPress {
    at: Instant,
    outcome: OnceCell<PageNotice>,
}

#[derive(Clone, Default)]
pub struct RecentPresses(Arc<Mutex<HashMap<Press, Arc<FirstPress>>>>);

impl RecentPresses {
    /// Runs `action`, unless this press repeats one that is recent or still at work. Then it gives that one's notice.
    pub async fn once(
        &self,
        caller: &Principal,
        button: &'static str,
        url: &str,
        action: impl Future<Output = Result<PageNotice, Error>>,
    ) -> Result<PageNotice, Error> {
        let first = {
            let mut recent = self.0.lock().expect("nothing panics under this lock");
            recent.retain(|_, first| first.at.elapsed() < DOUBLE_CLICK_TIME || Arc::strong_count(first) > 1);
            let press = Press { tenant: caller.tenant_name().into(), button, url: url.into() };
            let new = || Arc::new(FirstPress { at: Instant::now(), outcome: OnceCell::new() });
            recent.entry(press).or_insert_with(new).clone()
        };
        first.outcome.get_or_try_init(|| action).await.cloned()
    }
}
