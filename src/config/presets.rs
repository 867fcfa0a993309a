//! Reads the folder of `--presets-dir`.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use crate::domain::spec::{Preset, Presets};
use crate::domain::{input, yaml};

/// The built-in presets, with those of the folder laid over them.
pub fn load(folder: &Path) -> Result<Presets, String> {
    let paths = list(folder).map_err(|error| format!("--presets-dir {}: {error}", folder.display()))?;
    let mut presets = Presets::built_in();
    let mut read_from = HashMap::new();
    for path in &paths {
        let refusal = |why| format!("--presets-dir: {}: {why}", path.display());
        let preset = read(path).map_err(refusal)?;
        if let Some(other) = read_from.insert(preset.name.to_ascii_lowercase(), path) {
            return Err(refusal(format!("name: {} has it too; remove one of the two", other.display())));
        }
        presets.insert(preset);
    }
    Ok(presets)
}

/// Hidden entries are passed over, since editors and Kubernetes keep their own there.
fn list(folder: &Path) -> std::io::Result<Vec<PathBuf>> {
    let mut paths = Vec::new();
    for entry in std::fs::read_dir(folder)? {
        let entry = entry?;
        let name = entry.file_name().to_string_lossy().to_lowercase();
        if (name.ends_with(".json") || yaml::is_named(&entry.path())) && !name.starts_with('.') {
            paths.push(entry.path());
        }
    }
    paths.sort();
    Ok(paths)
}

fn read(path: &Path) -> Result<Preset, String> {
    let bytes = std::fs::read(path).map_err(|error| error.to_string())?;
    let json = yaml::or_json(path, bytes)?;
    let preset: Preset = input::read(&json).map_err(|invalid| invalid.to_string())?;
    if !path.file_stem().is_some_and(|stem| stem.eq_ignore_ascii_case(&preset.name)) {
        return Err("name: must be the file's name, without its extension".into());
    }
    preset.check().map_err(|invalid| invalid.to_string())?;
    Ok(preset)
}
