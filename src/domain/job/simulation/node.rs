//! What the engine does for a job: it loads no more than the job asks for, and stores each outcome before going on.

use std::sync::Arc;

use rand::seq::IteratorRandom;

use super::world::{InFlight, World};
use crate::domain::http::answer::{Answer, Exchange, Fault};
use crate::domain::job::{Effects, Inputs, Job, Task};
use crate::formats::reply::Reply;

pub fn answer(reply: Reply) -> Answer {
    Answer::plain(Arc::new(reply))
}

impl World {
    /// The job's next request leaves when it is due. False if it has none.
    pub fn send(&mut self) -> bool {
        let mut job = self.claimed.take().unwrap_or_else(|| self.store.load());
        job.progress.leave_queue(self.now);
        let Some(due) = job.progress.due() else { return false };
        self.now = self.now.max(due);
        if let Some(set) = job.lacking_replies() {
            self.store.load_replies(&mut job, set);
        }
        let mut effects = self.load_for_downloads(&mut job);
        let due_download = job.downloads().filter(|(_, due)| *due <= self.now).choose(&mut self.rng);
        let task = match (job.next_task(), due_download) {
            (Some(Task::Fetch(_)), Some((key, _))) => Task::Fetch(key),
            (Some(Task::Fetch(_)) | None, _) => {
                self.save(job, effects);
                return true;
            }
            (Some(task), _) => task,
        };
        let request = match job.request(task, self.now) {
            Ok(request) => request,
            Err(failure) => {
                self.log.push(format!("  cannot render: {}", failure.message));
                effects.extend(job.abandon(task, failure, self.now));
                self.save(job, effects);
                return true;
            }
        };
        let interrupted = job.progress.start.sending.in_flight_since().filter(|_| matches!(task, Task::Start(_)));
        if interrupted.is_none() && request.goes_at_most_once {
            job.begin_sending(self.now);
            self.store.write(&mut job.progress, std::mem::take(&mut effects), None);
        }
        self.unsaved = effects;
        let sent = InFlight { task, request, at: interrupted.unwrap_or(self.now), job: Some(job), kept_bytes: None };
        match interrupted {
            Some(_) => self.decide(sent, Err(Fault::Broken("polld stopped".into()))),
            None => self.in_flight = Some(sent),
        }
        true
    }

    fn load_for_downloads(&mut self, job: &mut Job) -> Effects {
        for key in job.downloads_lacking_cursors() {
            job.give_pages(key, &self.store.describe_pages(key));
        }
        let mut effects = Effects::default();
        while let Some(wanted) = job.wanted_source() {
            effects.extend(job.give_source(wanted, self.store.source_part(wanted), self.now));
        }
        effects
    }

    pub fn decide(&mut self, InFlight { task, request, at, job, kept_bytes }: InFlight, result: Result<Answer, Fault>) {
        let limits = self.limits;
        let stored_bytes = job.as_ref().map_or(0, |job| job.progress.parts.bytes);
        let result = result.and_then(|answer| match task {
            Task::Fetch(_) => limits.check_parts(stored_bytes + answer.size).map(|()| answer),
            _ => Ok(answer),
        });
        let exchange = Exchange { kept_bytes, ..Exchange::new(&request, at, result) };
        let inputs = &mut Inputs { now: self.now, rng: &mut self.rng, limits, forecast: None };
        let Some(mut before) = job else {
            let Task::Start(step) = task else { return };
            let mut job = self.store.load_to_change();
            if let Some(decision) = job.decide_late(step, &exchange, inputs) {
                self.save_change(job, decision.effects);
            }
            return;
        };
        let (mut job, decision) = loop {
            let mut job = before.clone();
            let decision = job.decide(task, &exchange, inputs);
            match job.lacking_replies().filter(|_| task == Task::Poll) {
                Some(set) => self.store.load_replies(&mut before, set),
                None => break (job, decision),
            }
        };
        self.log.push(format!("  {}: {}", request.url, decision.step.reason));
        let mut effects = std::mem::take(&mut self.unsaved);
        effects.extend(decision.effects);
        self.store.write(&mut job.progress, effects, exchange.reply().map(|reply| reply.body.clone()));
        self.after_write(job);
    }

    pub fn save(&mut self, mut job: Job, effects: Effects) {
        self.store.write(&mut job.progress, effects, None);
        self.after_write(job);
    }

    fn after_write(&mut self, mut job: Job) {
        self.checks.after_write(&job.progress, &self.store, &self.vendor);
        job.drop_unread_replies();
        self.claimed = Some(job);
    }

    /// Stores a change from outside the job's run, which voids its claim.
    pub fn save_change(&mut self, job: Job, effects: Effects) {
        self.save(job, effects);
        self.lose_claim();
    }

    pub fn lose_claim(&mut self) {
        self.claimed = None;
        self.unsaved = Effects::default();
        self.in_flight.iter_mut().for_each(|sent| sent.job = None);
    }
}
