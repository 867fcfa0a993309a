//! Gathers `presets/*.yaml` into one stream, so that adding a vendor takes a file and no code.

use std::{env, fs, io, path::PathBuf};

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed=presets");
    let mut paths = fs::read_dir("presets")?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
    paths.retain(|path| path.extension().is_some_and(|extension| extension == "yaml"));
    paths.sort();
    let presets = paths.iter().map(fs::read_to_string).collect::<io::Result<Vec<_>>>()?;
    let out_dir = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets OUT_DIR"));
    fs::write(out_dir.join("presets.yaml"), presets.join("\n---\n"))
}
