//! The limit that polld is measured against: one task a job, and nothing stored.
//!
//! `bare MOCK_URL` reads lines of `PREFIX JOBS POLLS INTERVAL`, and stops at the end of its input.
use std::error::Error;
use std::sync::Arc;
use std::time::Duration;

use reqwest::{Client, Url};
use serde_json::Value;
use tokio::sync::Semaphore;

const MAX_IN_FLIGHT: usize = 128;

struct Poller {
    client: Client,
    in_flight: Semaphore,
}

impl Poller {
    async fn follow(&self, poll: Url, hook: String, interval: Duration) -> reqwest::Result<()> {
        loop {
            let permit = self.in_flight.acquire().await;
            let body: Value = self.client.get(poll.clone()).send().await?.json().await?;
            if body["status"] == "succeeded" {
                return self.client.post(hook).json(&body).send().await?.error_for_status().map(drop);
            }
            drop((permit, body));
            tokio::time::sleep(interval).await;
        }
    }
}

fn main() -> Result<(), Box<dyn Error>> {
    let mock = std::env::args().nth(1).ok_or("usage: bare MOCK_URL")?;
    // On two cores shared with the mock, one worker is faster than two.
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
    let poller = Arc::new(Poller {
        client: Client::builder().no_proxy().timeout(Duration::from_secs(30)).build()?,
        in_flight: Semaphore::new(MAX_IN_FLIGHT),
    });
    for line in std::io::stdin().lines() {
        let line = line?;
        let [prefix, jobs, polls, interval] = line.split_whitespace().collect::<Vec<_>>()[..] else {
            return Err("expected: PREFIX JOBS POLLS INTERVAL".into());
        };
        let interval = Duration::try_from_secs_f64(interval.parse()?)?;
        for n in 0..jobs.parse::<u32>()? {
            let poll = Url::parse(&format!("{mock}/jobs/{prefix}{n}?polls={polls}"))?;
            let (poller, hook) = (poller.clone(), format!("{mock}/hook?id={prefix}{n}"));
            runtime.spawn(async move {
                if let Err(error) = poller.follow(poll, hook, interval).await {
                    eprintln!("{error}");
                }
            });
        }
    }
    Ok(())
}
