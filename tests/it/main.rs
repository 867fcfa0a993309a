//! Black-box tests: the real binary, beside scripted upstreams and receivers, all on loopback.
//!
//! | Variable | Effect |
//! |---|---|
//! | `POLLD_TEST_BINARY` | Test this binary, such as a release build |
//! | `POLLD_TEST_DATABASE_URL` | Make each test's database on this Postgres server, not in a throwaway cluster |
//! | `CI=true` | A test that cannot run, for want of Postgres or a tool, fails |
//! | `POLLD_CHAOS=full`, `POLLD_CHAOS_SEED` | The size and the seed of the chaos run |
//! | `POLLD_WRITE_FIXTURES` | Write `tests/fixtures` afresh: `1` for its own files, or the name of one of its folders |

#[macro_use]
mod harness;

mod folders;

mod access;
mod actions;
mod adaptive;
mod advice;
mod bad_input;
mod chaos;
mod cli;
mod cluster;
mod cookies;
mod credentials;
mod database_link;
mod documents;
mod downloads;
mod durability;
mod egress;
mod events;
mod expressions;
mod fetch;
mod files;
mod finding;
mod fixtures;
mod floods;
mod fresh_links;
mod group_lists;
mod groups;
mod http;
mod inspection;
mod jobs;
mod large_results;
mod layers;
mod lets;
mod limits;
mod mcp;
mod notify;
mod outages;
mod outcomes;
mod pacing;
mod parking;
mod passing_faults;
mod plans;
mod politeness;
mod presets;
mod presets_dir;
mod reach;
mod rekey;
mod remote_commands;
mod requests;
mod reruns;
mod resumes;
mod saved_presets;
mod secret_vars;
mod secrets;
mod serving;
mod settings_commands;
mod shared_polls;
mod signing;
mod storage;
mod submit;
mod tables;
mod tenants;
mod tokens;
mod traces;
mod transport;
mod turns;
mod upgrades;
mod upstreams;
mod verdicts;
mod waiting_until;
mod webhooks;
mod whole_job;
mod whole_parts;
mod withdrawing;
