//! Running a job: sending its next request, downloading its parts, and storing what came of them.

pub mod download;
pub mod download_lanes;
pub mod fetcher;
pub mod job_run;
pub mod open_files;
pub mod output_parts;
pub mod reading;
pub mod runner;
pub mod sender;
