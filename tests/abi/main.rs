//! The ABI only grows: all that `baseline.txt` records stays as it is.

mod compare;
mod describe;
mod mutations;
mod older_structs;

use std::fs;
use std::process::Command;
use test_support::{library_folder, root, run};

fn header() -> String {
    fs::read_to_string(root().join("include/pool.h")).unwrap()
}

fn baseline() -> String {
    fs::read_to_string(root().join("tests/abi/baseline.txt")).unwrap()
}

#[test]
fn is_recorded() {
    let today = describe::describe(&header(), "today");
    if std::env::var_os("POOL_RECORD_ABI").is_some() {
        let grown = compare::record(&baseline(), &today).unwrap_or_else(|why| panic!("{why}"));
        fs::write(root().join("tests/abi/baseline.txt"), grown).unwrap();
    }
    compare::check(&baseline(), &today).unwrap_or_else(|why| panic!("{why}"));
}

#[test]
fn the_library_exports_exactly_the_recorded_functions() {
    let library = library_folder("lib").join("libpool.so");
    let symbols = run(Command::new("nm").args(["--dynamic", "--defined-only"]).arg(library));
    let baseline = baseline();
    let mut exported: Vec<_> = symbols.lines().filter_map(|line| line.rsplit(' ').next()).collect();
    let mut recorded: Vec<_> = baseline
        .lines()
        .filter_map(|line| line.strip_prefix("function ")?.split(':').next())
        .collect();
    exported.sort();
    recorded.sort();
    assert_eq!(exported, recorded);
}
