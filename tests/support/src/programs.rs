//! The built libraries, and a compiler to use them from C.

use std::path::{Path, PathBuf};
use std::process::Command;

pub fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().nth(2).unwrap()
}

pub fn scratch(name: &str) -> PathBuf {
    let folder = root().join("target/tmp");
    std::fs::create_dir_all(&folder).unwrap();
    folder.join(name)
}

/// The folder of one of the Makefile's builds of `libpool.so`: "lib" or "checked".
pub fn library_folder(build: &str) -> PathBuf {
    let folder = root().join("target/make").join(build);
    assert!(folder.join("libpool.so").exists(), "cargo test builds no cdylib; run `make test`");
    folder
}

/// The C or C++ compiler for `standard`, with warnings as errors and the header on its path.
pub fn compiler(standard: &str) -> Command {
    let mut build = cc::Build::new();
    build.cargo_metadata(false).target(env!("POOL_TARGET")).host(env!("POOL_TARGET"));
    build.cpp(standard.contains("++")).opt_level(1).debug(true).include(root().join("include"));
    let mut command = build.get_compiler().to_command();
    command.arg(format!("-std={standard}")).args(["-Wall", "-Wextra", "-Werror"]);
    command
}

/// Runs a command that must succeed, and returns what it printed.
pub fn run(command: &mut Command) -> String {
    let output = command.output().unwrap_or_else(|error| panic!("{command:?}: {error}"));
    let [stdout, stderr] =
        [&output.stdout, &output.stderr].map(|text| String::from_utf8_lossy(text));
    assert!(output.status.success(), "{command:?}: {}\n{stdout}{stderr}", output.status);
    stdout.into_owned()
}
