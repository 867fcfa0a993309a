//! A closed-loop load on polld's API: reads a [`Plan`] as JSON, runs it, and prints what it saw as JSON.
use std::error::Error;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use polld_bench::Percentiles;
use reqwest::Client;
use serde::Deserialize;
use serde_json::json;

type Failure = Box<dyn Error + Send + Sync>;

#[derive(Deserialize)]
struct Plan {
    /// Asked in turn.
    urls: Vec<String>,
    /// Makes each request a POST, with the request's number in place of `{n}`.
    body: Option<String>,
    connections: usize,
    seconds: f64,
    /// Seconds that a connection rests after each reply.
    rest: f64,
}

#[derive(Default)]
struct Tally {
    latencies: Vec<Duration>,
    /// Jobs shown in the replies, which tells a stored batch or a full page from an empty success.
    jobs: usize,
}

async fn drive_connection(plan: Arc<Plan>, sent: Arc<AtomicUsize>, start: Instant) -> Result<Tally, Failure> {
    let client = Client::builder().no_proxy().timeout(Duration::from_secs(60)).build()?;
    let mut tally = Tally::default();
    while start.elapsed().as_secs_f64() < plan.seconds {
        let n = sent.fetch_add(1, Ordering::Relaxed);
        let url = &plan.urls[n % plan.urls.len()];
        let request = match &plan.body {
            Some(body) => client.post(url).body(body.replace("{n}", &n.to_string())),
            None => client.get(url),
        };
        let began = Instant::now();
        let reply = request.send().await?;
        let (code, text) = (reply.status(), reply.text().await?);
        tally.latencies.push(began.elapsed());
        if !code.is_success() {
            return Err(format!("{url} answered {code}: {text}").into());
        }
        tally.jobs += text.matches(r#""created_at""#).count();
        if plan.rest > 0.0 {
            tokio::time::sleep(Duration::from_secs_f64(plan.rest)).await;
        }
    }
    Ok(tally)
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Failure> {
    let plan: Arc<Plan> = Arc::new(serde_json::from_reader(std::io::stdin().lock())?);
    let (sent, start) = (Arc::default(), Instant::now());
    let connections: Vec<_> =
        (0..plan.connections).map(|_| tokio::spawn(drive_connection(plan.clone(), Arc::clone(&sent), start))).collect();
    let mut total = Tally::default();
    for connection in connections {
        let tally = connection.await??;
        total.latencies.extend(tally.latencies);
        total.jobs += tally.jobs;
    }
    let seen = json!({
        "seconds": start.elapsed().as_secs_f64(),
        "requests": total.latencies.len(),
        "jobs": total.jobs,
        "latency_ms": Percentiles::of(&mut total.latencies),
    });
    println!("{seen}");
    Ok(())
}
