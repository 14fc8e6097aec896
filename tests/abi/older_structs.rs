//! A program compiled when the structs were shorter runs on today's library.

use crate::describe::declared_name;
use crate::header;
use std::fs;
use std::process::Command;
use test_support::{compiler, library_folder, root, run, scratch};

/// Each struct that `older_program.c` uses, and the first field that it has never heard of.
const CUTS: [(&str, &str); 10] = [
    ("exception_info_t", "what"),
    ("pool_block_info_t", "chunk"),
    ("pool_options_t", "on_pressure"),
    ("pool_stats_t", "reserved_bytes"),
    ("provider_faulty_options_t", "fail_at"),
    ("provider_file_options_t", "size"),
    ("provider_fixed_options_t", "flags"),
    ("provider_ops_t", "destroy"),
    ("provider_options_t", "name"),
    ("provider_os_options_t", "numa_policy"),
];

fn cut_short(header: String, (name, first_unknown): (&str, &str)) -> String {
    let (opening, closing) = (format!("typedef struct {name} {{"), format!("}} {name};"));
    let (before, rest) = header.split_once(&opening).unwrap();
    let (body, after) = rest.split_once(&closing).unwrap();
    let code: String = body.lines().filter(|line| !line.trim_start().starts_with("//")).collect();
    let fields = code.split_inclusive(';');
    let kept: String = fields
        .take_while(|field| declared_name(field.trim_end_matches(';')) != first_unknown)
        .collect();
    assert!(kept.len() < code.len(), "{name} has no {first_unknown}");
    [before, &opening, &kept, &closing, after].concat()
}

#[test]
fn a_program_compiled_with_them_runs() {
    let folder = scratch("abi/older");
    fs::create_dir_all(&folder).unwrap();
    fs::write(folder.join("older_pool.h"), CUTS.into_iter().fold(header(), cut_short)).unwrap();

    let program = folder.join("program");
    let mut command = compiler("gnu11");
    command.arg("-I").arg(&folder).arg(root().join("tests/abi/older_program.c"));
    run(command.arg("-L").arg(library_folder("lib")).args(["-lpool", "-o"]).arg(&program));
    for build in ["lib", "checked"] {
        let report = run(Command::new(&program).env("LD_LIBRARY_PATH", library_folder(build)));
        assert_eq!(report, "passed\n");
    }
}
