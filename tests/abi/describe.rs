//! Lists a header's ABI, a fact a line, as "kind name: what must stay".
//!
//! It reads only the C that cbindgen writes, and panics at any other rather than leave it unguarded.

use std::fs;
use std::path::Path;
use std::process::Command;
use test_support::{compiler, run, scratch};

/// `name` keeps the files of tests that run at once apart.
pub fn describe(header: &str, name: &str) -> String {
    let folder = scratch("abi").join(name);
    fs::create_dir_all(&folder).unwrap();
    let [path, source, program] =
        ["pool.h", "describe.c", "describe"].map(|file| folder.join(file));
    fs::write(&path, header).unwrap();

    // Only the compiler knows the layouts, so the description is printed by a C program.
    let (macros, code) = preprocess(&path);
    let mut prints: Vec<_> = macros.iter().filter_map(|text| constant(text)).collect();
    prints.extend(declarations(&code).flat_map(declaration));
    let main = format!("#include \"pool.h\"\nint main(void) {{\n{}\n}}\n", prints.join("\n"));
    fs::write(&source, main).unwrap();
    run(compiler("c11").arg("-O0").arg(source).arg("-o").arg(&program));
    run(&mut Command::new(program))
}

/// The header's own macros, and its code on one line, without comments or what it includes.
fn preprocess(header: &Path) -> (Vec<String>, String) {
    let text = run(compiler("c11").args(["-E", "-dD"]).arg(header));
    let (mut macros, mut words, mut is_ours) = (Vec::new(), Vec::new(), false);
    for line in text.lines() {
        if line.starts_with("# ") {
            is_ours = line.contains("/pool.h\"");
        } else if let Some(definition) = line.strip_prefix("#define ").filter(|_| is_ours) {
            macros.push(definition.to_owned());
        } else if is_ours {
            words.extend(line.split_whitespace());
        }
    }
    // What stdbool.h makes of `bool` depends on the compiler.
    let code = words.join(" ").replace("_Bool", "bool");
    // How a function is reached is the caller's business.
    let code = code.replace("__attribute__((__noplt__)) ", "");
    (macros, code.replace("( ", "(").replace(" )", ")").replace(" ,", ",").replace(" ;", ";"))
}

fn print(format: &str, numbers: &[String]) -> String {
    let arguments: String = numbers.iter().map(|number| format!(", {number}")).collect();
    format!("printf({:?}{arguments});", format!("{format}\n"))
}

fn constant(definition: &str) -> Option<String> {
    let (name, value) = definition.trim().split_once(' ')?;
    let is_constant =
        !name.contains('(') && !name.starts_with("POOL_VERSION") && name != "POOL_NO_PLT";
    is_constant.then(|| print(&format!("constant {name}: {}", value.replace('%', "%%")), &[]))
}

/// Leaves out inline functions, which are compiled into the caller.
fn declarations(code: &str) -> impl Iterator<Item = &str> {
    let (mut start, mut depth) = (0, 0);
    code.match_indices(['{', '}', ';']).filter_map(move |(at, mark)| {
        depth += i32::from(mark == "{") - i32::from(mark == "}");
        let text = code[start..at].trim();
        let is_inline = text.starts_with("static inline ");
        if depth > 0 || (mark == "}" && !is_inline) {
            return None;
        }
        start = at + 1;
        (!is_inline).then_some(text)
    })
}

fn declaration(text: &str) -> Vec<String> {
    if let Some((name, rest)) =
        text.strip_prefix("typedef struct ").and_then(|s| s.split_once(" {"))
    {
        let body = rest.strip_suffix(&format!("}} {name}")).filter(|body| !body.contains('{'));
        return structure(name, body.unwrap_or_else(|| unreadable(text)));
    }
    let kind = match text {
        _ if text.contains('{') => unreadable(text),
        _ if text.starts_with("typedef ") => "type",
        _ if text.ends_with(')') => "function",
        _ => unreadable(text),
    };
    vec![print(&format!("{kind} {}: {}", declared_name(text), without_tags(text)), &[])]
}

fn structure(name: &str, body: &str) -> Vec<String> {
    let fields: Vec<_> =
        body.split_terminator(';').map(str::trim).filter(|f| !f.is_empty()).collect();
    let (align, size) = (format!("_Alignof({name})"), format!("sizeof({name})"));
    let mut prints = vec![match fields[0] {
        "size_t struct_size" => print(&format!("struct {name}: align %zu, may grow"), &[align]),
        _ => print(&format!("struct {name}: align %zu, size %zu"), &[align, size]),
    }];
    for text in fields {
        let field = declared_name(text);
        let format = format!("field {name}.{field}: offset %zu, size %zu, {}", without_tags(text));
        let numbers =
            [format!("offsetof({name}, {field})"), format!("sizeof((({name} *)0)->{field})")];
        prints.push(print(&format, &numbers));
    }
    prints
}

pub fn declared_name(text: &str) -> &str {
    let (before, after) = text.split_once(['(', '[']).unwrap_or((text, ""));
    match after.strip_prefix('*') {
        Some(pointer_to_function) => pointer_to_function.split(')').next().unwrap(),
        None => before.rsplit([' ', '*']).next().unwrap(),
    }
}

/// cbindgen writes `struct pool_t` or `pool_t` as it pleases. An opaque type keeps its tag.
fn without_tags(text: &str) -> String {
    let is_opaque = text.starts_with("typedef struct ") && !text.contains(['(', '*']);
    if is_opaque { text.to_owned() } else { text.replace("struct ", "") }
}

fn unreadable(text: &str) -> ! {
    panic!("teach tests/abi/describe.rs to read `{text}`")
}
