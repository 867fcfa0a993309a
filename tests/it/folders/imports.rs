//! Which file of `src/` imports which, read from the source text.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::LazyLock;

use regex::Regex;

use crate::harness::*;

/// From the crate's root, such as `store/jobs/read`.
pub type Module = String;

struct File {
    /// The full path of each name that it imports or passes on.
    names: BTreeMap<String, String>,
    /// The paths that it uses itself. A `pub use` only passes a name on.
    uses: Vec<String>,
}

pub type Graph = BTreeMap<Module, BTreeSet<Module>>;

/// For each file, those that define what it uses.
pub fn imports() -> Graph {
    graph(|files, file| file.uses.iter().map(|path| defining_module(files, path)).collect())
}

/// Tests inside a file do not count.
fn graph(used_by: impl Fn(&BTreeMap<Module, File>, &File) -> BTreeSet<Module>) -> Graph {
    let src = project_path("src");
    let read = |path: &Path| {
        let name = path.strip_prefix(&src).unwrap().to_str().unwrap().strip_suffix(".rs")?;
        let module = if name == "lib" { "" } else { name.strip_suffix("/mod").unwrap_or(name) };
        Some((module.to_owned(), parse(module, &std::fs::read_to_string(path).unwrap())))
    };
    let files: BTreeMap<Module, File> = files_under(&src).iter().filter_map(|path| read(path)).collect();
    let others = |module: &Module, file| used_by(&files, file).into_iter().filter(|used| used != module).collect();
    files.iter().map(|(module, file)| (module.clone(), others(module, file))).collect()
}

fn parse(module: &str, source: &str) -> File {
    static NOT_CODE: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"(?ms)^#\[cfg\(test\)\]\nmod \w+ \{.*?^\}|^ *//[^\n]*|pub\(in [\w:]+\)").unwrap());
    static PATH: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"(pub(?:\(\w+\))? use )?\b((?:crate|super|self)(?:::\w+)*)::(?:\{([^}]*)\}|(\w+(?: as \w+)?))")
            .unwrap()
    });
    let mut file = File { names: BTreeMap::new(), uses: Vec::new() };
    let code = NOT_CODE.replace_all(source, "");
    for found in PATH.captures_iter(&code) {
        let is_passed_on = found.get(1).is_some();
        let is_import = is_passed_on || code[..found.get(0).unwrap().start()].ends_with("use ");
        let items = found.get(3).or(found.get(4)).unwrap().as_str();
        for item in items.split(',').map(str::trim).filter(|item| !item.is_empty()) {
            let (item, alias) = item.split_once(" as ").unwrap_or((item, item));
            let path = from_root(module, &format!("{}::{item}", &found[2]));
            if is_import {
                file.names.insert(alias.to_owned(), path.clone());
            }
            if !is_passed_on {
                file.uses.push(path);
            }
        }
    }
    file
}

fn from_root(module: &str, path: &str) -> String {
    let mut segments: Vec<&str> = module.split_terminator('/').collect();
    for segment in path.split("::") {
        match segment {
            "crate" => segments.clear(),
            "super" => _ = segments.pop(),
            "self" => {}
            name => segments.push(name),
        }
    }
    segments.join("/")
}

/// The file that a path leads to, and the name within it.
fn split<'p>(files: &BTreeMap<Module, File>, path: &'p str) -> (Module, Option<&'p str>) {
    let segments: Vec<&str> = path.split('/').collect();
    let depth = (0..=segments.len()).rfind(|depth| files.contains_key(&segments[..*depth].join("/"))).unwrap();
    (segments[..depth].join("/"), segments.get(depth).copied())
}

/// Follows a name through the files that only pass it on.
fn defining_module(files: &BTreeMap<Module, File>, path: &str) -> Module {
    let (module, name) = split(files, path);
    match name.and_then(|name| files[&module].names.get(name)) {
        Some(source) => defining_module(files, source),
        None => module,
    }
}
