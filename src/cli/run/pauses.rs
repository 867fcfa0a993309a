//! Says why a run stands still, when that is because its upstream is paused.

use std::collections::HashMap;
use std::convert::Infallible;
use std::time::Duration;

use indicatif::HumanDuration;

use super::screen::RunScreen;
use super::start::Starter;
use crate::cli::remote::upstreams;
use crate::clock::system_time;
use crate::service::UpstreamView;

const LOOK_EVERY: Duration = Duration::from_secs(2);
/// A vendor's rate limit brings many shorter pauses, which need no word.
const SHORTEST_PAUSE_TOLD: Duration = Duration::from_secs(5);

pub async fn keep_telling(starter: &Starter<'_>, screen: &RunScreen<'_>) -> Infallible {
    let (mut ended, mut told) = (screen.rows_ended(), HashMap::new());
    loop {
        tokio::time::sleep(LOOK_EVERY).await;
        if std::mem::replace(&mut ended, screen.rows_ended()) != ended {
            continue;
        }
        // The run's own calls report a server that is away.
        let all = upstreams::list(&starter.state.client).await.unwrap_or_default();
        for upstream in all.iter().filter(|upstream| starter.upstreams.contains_key(&upstream.name)) {
            let pause = (upstream.paused, upstream.paused_until.map(|end| end.0));
            if told.insert(upstream.name.clone(), pause) != Some(pause)
                && let Some(line) = describe_pause(upstream)
            {
                screen.say(&line);
            }
        }
    }
}

fn describe_pause(UpstreamView { name, paused, paused_until, .. }: &UpstreamView) -> Option<String> {
    if *paused {
        return Some(format!("{name} is paused on the server; `polld upstreams set` lifts that"));
    }
    let left = Duration::try_from_secs_f64((*paused_until)?.0.since(system_time())).ok()?;
    (left >= SHORTEST_PAUSE_TOLD).then(|| format!("{name} is throttling or down; waiting {}", HumanDuration(left)))
}
