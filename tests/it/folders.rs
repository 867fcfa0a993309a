//! Inside each module of `src/`, too, dependencies point one way: between its folders, and between its files.

mod imports;

use self::imports::{Graph, Module, imports};

/// The folders that lie low in their module, each with the only others there that it may use.
const FOLDERS: [(&str, &[&str]); 13] = [
    ("domain/pacing", &[]),
    ("domain/http", &["credential", "spec"]),
    ("domain/spec", &["events", "http"]),
    ("domain/credential", &["http", "spec", "verdict"]),
    ("domain/verdict", &["http", "pacing", "spec"]),
    ("store/db", &[]),
    ("store/upstreams", &["db"]),
    ("store/events", &["db", "crypto", "queue", "search"]),
    ("engine/budget", &[]),
    ("engine/credentials", &[]),
    ("engine/scheduler", &["budget"]),
    ("engine/webhooks", &["budget", "credentials", "scheduler"]),
    ("engine/run", &["budget", "credentials", "scheduler", "webhooks"]),
];

/// The imports that `is_wrong` picks out.
fn imports_where(graph: Graph, is_wrong: impl Fn(&str, &str) -> bool) -> Vec<(Module, Module)> {
    let pairs = graph.into_iter().flat_map(|(file, used)| used.into_iter().map(move |used| (file.clone(), used)));
    let pairs: Vec<_> = pairs.collect();
    assert!(pairs.len() > 1000, "only {} imports were found", pairs.len());
    pairs.into_iter().filter(|(file, used)| is_wrong(file, used)).collect()
}

fn is_within(module: &str, folder: &str) -> bool {
    std::path::Path::new(module).starts_with(folder)
}

#[test]
fn a_low_folder_uses_only_its_listed_neighbours() {
    let src = crate::harness::project_path("src");
    assert!(FOLDERS.iter().all(|(folder, _)| src.join(folder).is_dir()));
    let wrong = imports_where(imports(), |file, used| {
        let Some((folder, allowed)) = FOLDERS.iter().find(|(folder, _)| is_within(file, folder)) else { return false };
        let (module, own) = folder.split_once('/').unwrap();
        let other =
            used.split('/').nth(1).filter(|other| is_within(used, module) && src.join(module).join(other).is_dir());
        other.is_some_and(|other| other != own && !allowed.contains(&other))
    });
    assert!(wrong.is_empty(), "these point the wrong way: {wrong:#?}");
}

#[test]
fn no_files_import_each_other_in_a_circle() {
    let circle = find_circle(imports());
    assert!(circle.is_empty(), "each of these imports the next; move what they share below them: {circle:#?}");
}

#[test]
fn a_circle_is_found_among_files_that_lead_to_it_and_from_it() {
    let graph = |pairs: [(&str, &[&str]); 4]| {
        pairs
            .into_iter()
            .map(|(file, used)| (file.into(), used.iter().map(|used| used.to_string()).collect()))
            .collect()
    };
    assert_eq!(find_circle(graph([("a", &["c"]), ("b", &[]), ("c", &["b", "d"]), ("d", &["c"])])), ["c", "d"]);
    assert!(find_circle(graph([("a", &["c"]), ("b", &[]), ("c", &["b", "d"]), ("d", &["b"])])).is_empty());
}

/// Empty if there is none.
fn find_circle(mut graph: Graph) -> Vec<Module> {
    // A file that imports none of those that are left is in no circle.
    while let Some(leaf) = graph.keys().find(|file| graph[*file].iter().all(|used| !graph.contains_key(used))).cloned()
    {
        graph.remove(&leaf);
    }
    let mut path: Vec<Module> = graph.keys().next().cloned().into_iter().collect();
    while let Some(last) = path.last() {
        let next = graph[last].iter().find(|used| graph.contains_key(*used)).unwrap();
        match path.iter().position(|file| file == next) {
            Some(start) => return path.split_off(start),
            None => path.push(next.clone()),
        }
    }
    path
}
