//! A store made of effects alone. It never looks into the job in memory, so a reply or a part that is stale stays so.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;

use crate::base::id::JobId;
use crate::domain::http::ranges::FileVersion;
use crate::domain::job::effects::{Shelves, SourcePart};
use crate::domain::job::progress::{Part, Progress, ReplyKind};
use crate::domain::job::stage::{DownloadKey, PartKey};
use crate::domain::job::{Effects, Job};
use crate::domain::spec::{JobRequest, JobSpec, ReplySet, SplitSpec};
use crate::formats::reply::Reply;

struct Download {
    part: Part,
    body: Bytes,
    as_source: Option<SourcePart>,
}

pub struct Store {
    pub request: JobRequest,
    /// Compiled from `request`, and only when that changes, which keeps a seed cheap.
    spec: Arc<JobSpec>,
    /// The same, as it is loaded to be run: with its start, and past that.
    starting_spec: Arc<JobSpec>,
    started_spec: Arc<JobSpec>,
    progress: String,
    replies: Vec<(ReplyKind, Arc<Reply>)>,
    shelves: Shelves<Bytes, Download>,
    /// What has come of the downloads that broke off in this run.
    pub unfinished: BTreeMap<PartKey, (FileVersion, Vec<u8>)>,
    /// The ids of the events that told of an ending.
    pub endings: Vec<String>,
}

fn spec_to_run(request: &JobRequest, whole: &JobSpec, has_start: bool) -> Arc<JobSpec> {
    let SplitSpec { plan, inputs, start } = SplitSpec::new(request.clone(), whole);
    let (compiled, start) = (plan.compile().unwrap().into(), start.filter(|_| has_start));
    Arc::new(JobSpec::on_plan(&plan, compiled, inputs, start, whole.public.clone()).unwrap())
}

impl Store {
    pub fn register(job: &Job, request: JobRequest) -> Store {
        Store {
            starting_spec: spec_to_run(&request, &job.spec, true),
            started_spec: spec_to_run(&request, &job.spec, false),
            request,
            spec: job.spec.clone(),
            progress: serde_json::to_string(&job.progress).unwrap(),
            replies: Vec::new(),
            shelves: Shelves::default(),
            unfinished: BTreeMap::new(),
            endings: Vec::new(),
        }
    }

    /// `downloaded` has the bytes of the part among the effects, if there is one.
    pub fn write(&mut self, progress: &mut Progress, effects: Effects, downloaded: Option<Bytes>) {
        // The history is not under test, and is most of what a trip through storage would cost.
        progress.history.recent.clear();
        self.progress = serde_json::to_string(progress).unwrap();
        if let Some(request) = effects.resumed {
            self.request = *request;
            self.spec = Arc::new(JobSpec::compile(&mut self.request).unwrap());
            self.starting_spec = spec_to_run(&self.request, &self.spec, true);
            self.started_spec = spec_to_run(&self.request, &self.spec, false);
        }
        for (kind, reply) in effects.replies {
            self.replies.retain(|(stored, _)| *stored != kind);
            self.replies.push((kind, reply));
        }
        if effects.drops_earlier_result {
            self.replies.retain(|(kind, _)| *kind != ReplyKind::EarlierResult);
        }
        if let Some(kept) = effects.kept_reply {
            self.shelves.shelf_for(&kept).insert(kept.part.page, kept.body);
        }
        if let Some(new) = effects.part {
            let download = Download { part: new.part, body: downloaded.unwrap(), as_source: new.as_source };
            assert!(self.shelves.downloads.insert(new.key, download).is_none(), "{:?} is stored twice", new.key);
        }
        if progress.state().has_ended() {
            self.unfinished.clear();
        }
        self.shelves.make_moves(&effects.parts_moves);
        let endings = effects.events.into_iter().filter(|event| event.job.state.has_ended());
        self.endings.extend(endings.map(|event| event.id));
    }

    /// Without its replies.
    pub fn load(&self) -> Job {
        self.load_with(&self.starting_spec)
    }

    /// With its replies, as a caller's change has it.
    pub fn load_to_change(&self) -> Job {
        let mut job = self.load_with(&self.spec);
        self.load_replies(&mut job, ReplySet::ALL);
        job
    }

    fn load_with(&self, unless_past_start: &Arc<JobSpec>) -> Job {
        let progress: Progress = serde_json::from_str(&self.progress).unwrap();
        let spec = if progress.is_past_start() { &self.started_spec } else { unless_past_start };
        Job::restore(JobId::default(), spec.clone(), progress)
    }

    pub fn load_replies(&self, job: &mut Job, set: ReplySet) {
        let is_in_set = |kind| match kind {
            ReplyKind::Submit | ReplyKind::Step(_) => set.start,
            ReplyKind::Poll | ReplyKind::BeforeVerdict => set.poll,
            ReplyKind::Other | ReplyKind::EarlierResult => false,
        };
        job.give_replies(set, self.replies.iter().filter(|(kind, _)| is_in_set(*kind)).cloned().collect());
    }

    pub fn source_part(&self, from: PartKey) -> Option<SourcePart> {
        let first =
            self.shelves.downloads.range(from..).next().filter(|(key, _)| key.download.entry == from.download.entry);
        first.and_then(|(_, download)| download.as_source.clone())
    }

    pub fn describe_pages(&self, of: DownloadKey) -> Vec<Part> {
        self.shelves.downloads.iter().filter(|(key, _)| key.download == of).map(|(_, page)| page.part.clone()).collect()
    }

    /// The parts as callers get them.
    pub fn parts(&self) -> impl Iterator<Item = &Bytes> {
        self.shelves.kept.values().chain(self.shelves.downloads.values().map(|download| &download.body))
    }

    pub fn has_parts_set_aside(&self) -> bool {
        !self.shelves.set_aside.is_empty()
    }

    pub fn result(&self, progress: &Progress) -> Option<Bytes> {
        let response = progress.response.as_ref()?;
        let (_, reply) = self.replies.iter().find(|(kind, _)| *kind == response.kind).expect("the result is stored");
        assert_eq!((response.code, response.size), (reply.code, reply.body.len() as u64), "the result is misdescribed");
        Some(reply.body.clone())
    }
}
