//! Dependencies between the modules of `src/` point one way.

use std::sync::LazyLock;

use regex::Regex;

use crate::harness::*;

/// Any module may use these, and each of them only those before it.
const FOUNDATIONS: [&str; 9] =
    ["base", "formats", "expression", "domain", "clock", "threads", "tenants", "traces", "metrics"];

/// Every other module, with those that it may use.
const LAYERS: [(&str, &[&str]); 12] = [
    ("storage", &[]),
    ("store", &["storage"]),
    ("outbound", &[]),
    ("engine", &["store", "outbound"]),
    ("service", &["engine", "store", "storage", "outbound"]),
    ("web", &["service"]),
    ("api", &["web", "service"]),
    ("mcp", &["web", "service"]),
    ("ui", &["web", "service"]),
    ("config", &["service", "engine", "outbound"]),
    ("app", &["api", "mcp", "ui", "web", "service", "config"]),
    ("cli", &["app", "config", "service", "storage"]),
];

fn may_use(module: &str, used: &str) -> bool {
    let rank = |name| FOUNDATIONS.iter().position(|known| *known == name);
    match (rank(module), rank(used)) {
        _ if module == used => true,
        (Some(own), Some(other)) => other < own,
        (Some(_), None) => false,
        (None, Some(_)) => true,
        (None, None) => LAYERS.iter().any(|(name, allowed)| *name == module && allowed.contains(&used)),
    }
}

/// The first name in each path that starts at the crate's root.
fn roots_named_in(source: &str) -> Vec<String> {
    static PATH: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"crate::(\{[^;]*\}|[a-z_]+)").unwrap());
    static ROOT: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"(?:^|[{,])\s*([a-z_]+)").unwrap());
    let paths = PATH.captures_iter(source).map(|found| found.get(1).unwrap().as_str());
    paths.flat_map(|text| ROOT.captures_iter(text)).map(|found| found[1].to_owned()).collect()
}

#[test]
fn each_module_uses_only_those_below_it() {
    let src = project_path("src");
    let module_of = |file: &std::path::Path| {
        let first = file.strip_prefix(&src).unwrap().iter().next().unwrap();
        first.to_string_lossy().trim_end_matches(".rs").to_owned()
    };
    let files = files_under(&src);
    let modules: Vec<_> = files.iter().map(|file| module_of(file)).collect();
    let mut uses = 0;
    let mut wrong = Vec::new();
    for (file, module) in files.iter().zip(&modules).filter(|(_, module)| *module != "lib") {
        for used in roots_named_in(&std::fs::read_to_string(file).unwrap()).iter().filter(|name| modules.contains(name))
        {
            uses += 1;
            if !may_use(module, used) {
                wrong.push(format!("{} uses {used}", file.display()));
            }
        }
    }
    assert!(uses > 100 && wrong.is_empty(), "of {uses} uses, these point the wrong way: {wrong:#?}");
}
