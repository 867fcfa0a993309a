//! Running a job: sending its next request, downloading its parts, and storing what came of them.

mod decide;
mod download;
mod download_lanes;
mod fetcher;
mod job_run;
mod load;
mod open_files;
pub mod output_parts;
mod reading;
mod render;
pub mod runner;
mod save;
mod send;
pub mod sender;
mod shared;
mod state;
mod worker;
