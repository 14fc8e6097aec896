//! The committed header is current, documented and portable.

use std::fs;
use test_support::{compiler, root, run, scratch};

const GENERATED: &str = include_str!(concat!(env!("OUT_DIR"), "/pool.h"));

#[test]
fn is_current() {
    let path = root().join("include/pool.h");
    if std::env::var_os("POOL_WRITE_HEADER").is_some() {
        fs::write(&path, GENERATED).unwrap();
    }
    assert!(fs::read_to_string(path).unwrap() == GENERATED, "pool.h is stale; run `make header`");
}

#[test]
fn documents_every_item() {
    let items = GENERATED.split("\n\n").map(str::trim);
    let declarations = items.filter(|item| item.contains(';') || item.contains("#define P"));
    let mut fields = 0;
    for item in declarations.filter(|item| !item.contains("POOL_H")) {
        assert!(item.trim_start_matches("#ifndef POOL_CHECK\n").starts_with("//"), "{item}");
        let Some((_, body)) =
            item.split_once("typedef struct").and_then(|(_, rest)| rest.split_once("{\n"))
        else {
            continue;
        };
        let lines: Vec<_> = body.lines().map(str::trim).collect();
        assert!(lines[0].starts_with("//"), "{item}");
        for pair in
            lines.windows(2).filter(|pair| !pair[0].starts_with("//") && pair[0].ends_with(';'))
        {
            assert!(pair[1].starts_with(['/', '}']), "{} has no comment", pair[1]);
            fields += 1;
        }
    }
    assert!(fields > 40, "the header's layout has changed under this test");
}

#[test]
fn compiles_as_pedantic_c99_and_cpp11() {
    let program = "#include <pool.h>\n#include <pool.h>\nint main(void) { return POOL_CHECK(pool_trim(NULL, 0)); }\n";
    for (standard, name) in [("c99", "header.c"), ("c++11", "header.cpp")] {
        fs::write(scratch(name), program).unwrap();
        run(compiler(standard).args(["-pedantic", "-Wpadded", "-fsyntax-only"]).arg(scratch(name)));
    }
}
