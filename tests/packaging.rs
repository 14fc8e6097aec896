//! The release library as a linker, a loader and a packager see it.

mod support;

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use support::{compiler, library_folder, root, run, scratch};

const SONAME: &str = "libpool.so.1";
const VERSION: &str = env!("CARGO_PKG_VERSION");

fn inspect(tool: &str, options: &[&str]) -> String {
    let library = library_folder("lib").join("libpool.so");
    run(Command::new(tool).env("LC_ALL", "C").args(options).arg(library))
}

fn exports() -> BTreeSet<String> {
    let symbols = inspect("nm", &["--dynamic", "--defined-only"]);
    symbols.lines().map(|line| line.rsplit(' ').next().unwrap().to_owned()).collect()
}

fn declared_functions() -> BTreeSet<String> {
    let header = fs::read_to_string(root().join("include/pool.h")).unwrap();
    let (_, rest) = header.split_once("extern \"C\" {").unwrap();
    let (functions, _) = rest.split_once("}  // extern \"C\"").unwrap();
    functions
        .lines()
        .filter(|line| line.starts_with(char::is_alphabetic))
        .filter_map(|line| line.split_once('(')?.0.rsplit([' ', '*']).next())
        .map(str::to_owned)
        .collect()
}

#[test]
fn has_its_soname() {
    let section = inspect("readelf", &["--dynamic"]);
    assert!(section.contains(&format!("Library soname: [{SONAME}]")), "{section}");
}

#[test]
fn exports_only_the_four_prefixes_and_no_test_hook() {
    let exports = exports();
    assert!(exports.contains("pool_malloc"));
    for name in exports {
        let prefixes = ["pool_", "provider_", "exception_", "pipeline_"];
        assert!(prefixes.iter().any(|prefix| name.starts_with(prefix)), "{name}");
        assert!(!name.starts_with("pool_test_"), "{name}");
    }
}

#[test]
fn exports_exactly_what_the_header_declares() {
    assert_eq!(exports(), declared_functions());
}

/// `dlopen` must find room for all of it in glibc's small reserve of static TLS.
#[test]
fn tls_segment_is_under_256_bytes() {
    let segments = inspect("readelf", &["--segments", "--wide"]);
    let tls = segments.lines().find(|line| line.trim_start().starts_with("TLS ")).unwrap();
    let memory_size = tls.split_whitespace().nth(5).unwrap().trim_start_matches("0x");
    assert!(usize::from_str_radix(memory_size, 16).unwrap() < 256, "{tls}");
}

fn empty_folder(name: &str) -> PathBuf {
    let folder = scratch(name);
    let _ = fs::remove_dir_all(&folder);
    fs::create_dir_all(&folder).unwrap();
    folder
}

fn install(prefix: &Path, destdir: &Path) {
    // A rebuild would replace the library under the other tests.
    run(Command::new("make")
        .current_dir(root())
        .env_remove("MAKEFLAGS")
        .args(["--assume-old=target/make/lib/libpool.so", "install"])
        .arg(format!("PREFIX={}", prefix.display()))
        .arg(format!("DESTDIR={}", destdir.display())));
}

/// Builds and runs a program that sees only what is under `prefix`, and checks its versions.
fn check_installed(prefix: &Path) {
    let (source, program) = (prefix.join("program.c"), prefix.join("program"));
    // The quotes find the header beside the source, ahead of the repository's.
    let text = r#"
        #include "include/pool.h"
        int main(void) {
          pool_t *pool;
          if (POOL_CHECK(pool_create(NULL, NULL, &pool)) || !pool_malloc(pool, 8)) return 1;
          printf("%s %s %d.%d.%d", pool_get_version(), POOL_VERSION, POOL_VERSION_MAJOR,
                 POOL_VERSION_MINOR, POOL_VERSION_PATCH);
          return POOL_CHECK(pool_destroy(pool));
        }
    "#;
    fs::write(&source, text).unwrap();
    let lib = prefix.join("lib");
    run(compiler("c99").arg(source).arg("-L").arg(&lib).args(["-lpool", "-o"]).arg(&program));

    // A machine without the development files has only the soname.
    fs::remove_file(lib.join("libpool.so")).unwrap();
    let versions = run(Command::new(program).env("LD_LIBRARY_PATH", lib));
    assert_eq!(versions, [VERSION; 3].join(" "));
}

#[test]
fn installs_under_prefix_again_and_again() {
    let prefix = empty_folder("a prefix");
    install(&prefix, Path::new(""));
    install(&prefix, Path::new(""));
    check_installed(&prefix);
}

#[test]
fn stages_under_destdir_a_tree_that_can_be_moved() {
    let folder = empty_folder("staging");
    let (prefix, destdir) = (folder.join("prefix"), folder.join("destdir"));
    install(&prefix, &destdir);
    assert!(!prefix.exists());
    fs::rename(destdir.join(prefix.strip_prefix("/").unwrap()), &prefix).unwrap();
    check_installed(&prefix);
}

#[test]
fn the_readme_shows_the_program_that_make_example_runs() {
    let readme = include_str!("../README.md");
    assert!(readme.contains(include_str!("../examples/quickstart.c")));
}
