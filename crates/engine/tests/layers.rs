//! The engine's layers use only those beneath them. So none but the top one can even name `Pool`.

#![cfg(not(miri))]

use std::fs;
use std::path::{Path, PathBuf};

fn source() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("src")
}

/// Lowest first, as `lib.rs` declares them.
fn layers() -> Vec<String> {
    let root = fs::read_to_string(source().join("lib.rs")).unwrap();
    let names = root.lines().filter_map(|line| line.strip_prefix("mod ")?.strip_suffix(';'));
    names.filter(|&name| name != "tests").map(str::to_owned).collect()
}

/// Each file of a layer, without its comments, and how many `super`s lead from it to the root.
fn files_of(layer: &str) -> Vec<(PathBuf, String, usize)> {
    let read = |path: PathBuf, depth| {
        let text = fs::read_to_string(&path).unwrap();
        let code = text.lines().map(|line| line.split("//").next().unwrap_or_default());
        (path, code.collect::<Vec<_>>().join("\n"), depth)
    };
    let Ok(folder) = fs::read_dir(source().join(layer)) else {
        return vec![read(source().join(layer).with_extension("rs"), 1)];
    };
    let paths = folder.map(|entry| entry.unwrap().path());
    paths
        .map(|path| (path.ends_with("mod.rs"), path))
        .map(|(is_top, path)| read(path, 2 - usize::from(is_top)))
        .collect()
}

/// What `code` names at the crate's root that is not among `allowed`.
fn forbidden<'a>(code: &'a str, depth: usize, allowed: &[String]) -> Vec<&'a str> {
    let roots = ["crate::".to_owned(), "super::".repeat(depth)];
    let paths = roots.iter().flat_map(|root| code.split(root.as_str()).skip(1));
    // A group or a glob gives an empty name, which is refused too.
    let names =
        paths.map(|path| path.split(|c: char| !c.is_alphanumeric() && c != '_').next().unwrap());
    names.filter(|name| !allowed.iter().any(|layer| layer == name)).collect()
}

#[test]
fn no_import_runs_upward() {
    let layers = layers();
    assert_eq!([&layers[0], &layers[layers.len() - 1]], ["policy", "pool"]);
    for (rank, layer) in layers.iter().enumerate() {
        for (path, code, depth) in files_of(layer) {
            assert_eq!(forbidden(&code, depth, &layers[..=rank]), [""; 0], "in {}", path.display());
        }
    }
}

#[test]
fn each_way_upward_would_be_seen() {
    let allowed = ["map".to_owned()];
    let code = "use crate::map::A; use crate::pool::B; super::super::cache::f(); use crate::{C}; crate::Pool";
    assert_eq!(forbidden(code, 2, &allowed), ["pool", "", "Pool", "cache"]);
}

#[test]
fn every_folder_is_a_layer() {
    let names = fs::read_dir(source()).unwrap().map(|entry| entry.unwrap().path());
    for name in names.map(|path| path.file_stem().unwrap().to_str().unwrap().to_owned()) {
        assert!(layers().contains(&name) || name == "lib" || name == "tests", "{name}");
    }
}
