//! The guard, fed headers that differ from today's in one way each.

use crate::compare::{check, record};
use crate::describe::describe;
use crate::header;

/// Has padding, which today's structs do not.
const PADDED: &str = "typedef struct padded_t { size_t struct_size; int32_t a; } padded_t;
                      typedef struct rigid_t { int32_t a; char b; } rigid_t;\n";

/// The ABI before each `(from, to)` edit, and after each one alone.
fn mutate<const N: usize>(name: &str, edits: [(&str, &str); N]) -> (String, [String; N]) {
    let header = header() + PADDED;
    let after = edits.map(|(from, to)| {
        assert!(header.contains(from), "the header has no `{from}`");
        describe(&header.replacen(from, to, 1), name)
    });
    (describe(&header, name), after)
}

/// Each case is an edit and the complaint that it must draw, from the test and from `make abi`.
fn check_refused<const N: usize>(name: &str, cases: [(&str, &str, &str); N]) {
    let (before, after) = mutate(name, cases.map(|(from, to, _)| (from, to)));
    for ((_, to, complaint), after) in cases.into_iter().zip(after) {
        let why = record(&before, &after).err().unwrap_or_else(|| panic!("`{to}` was accepted"));
        assert!(why.contains(complaint), "{to}: {why}");
        assert_eq!(check(&before, &after), Err(why));
    }
}

#[test]
fn a_function_may_not_go_or_change() {
    check_refused(
        "functions",
        [
            ("void exception_clear(void);", "", "function exception_clear is gone"),
            ("void exception_clear(", "int exception_clear(", "function exception_clear was"),
            ("size_t keep_bytes)", "uint32_t keep_bytes)", "function pool_trim was"),
            ("size_t keep_bytes)", "size_t keep_bytes, int more)", "function pool_trim was"),
            (
                "pool, size_t size, size_t alignment)",
                "pool, size_t alignment, size_t size)",
                "function pool_aligned_malloc was",
            ),
        ],
    );
}

#[test]
fn a_constant_or_type_may_not_go_or_change() {
    check_refused(
        "constants",
        [
            ("#define POOL_ERROR_IO 10", "", "constant POOL_ERROR_IO is gone"),
            (
                "POOL_ERROR_IO 10",
                "POOL_ERROR_IO 11",
                "constant POOL_ERROR_IO was `10`, and is `11`",
            ),
            ("int32_t pool_result_t;", "uint32_t pool_result_t;", "type pool_result_t was"),
            ("handler_t)(void *user, ", "handler_t)(", "type exception_handler_t was"),
        ],
    );
}

#[test]
fn a_field_may_not_go_move_or_change() {
    check_refused(
        "fields",
        [
            ("size_t peak_reserved_bytes;", "", "field pool_stats_t.peak_reserved_bytes is gone"),
            (
                "size_t live_bytes;",
                "size_t more; size_t live_bytes;",
                "pool_stats_t.live_bytes was",
            ),
            ("size_t live_bytes;", "double live_bytes;", "field pool_stats_t.live_bytes was"),
            ("char what[1024];", "char what[2048];", "field exception_info_t.what was"),
            ("(*destroy)(void *user)", "(*destroy)(int user)", "field provider_ops_t.destroy was"),
            ("uint8_t bytes[64];", "uint64_t bytes[8];", "struct pool_handle_t was"),
        ],
    );
}

#[test]
fn a_field_may_not_appear_where_older_programs_have_no_room_or_garbage() {
    check_refused(
        "growth",
        [
            ("} pool_handle_t;", "uint8_t more; } pool_handle_t;", "has no struct_size"),
            ("} rigid_t;", "char more; } rigid_t;", "has no struct_size"),
            ("} padded_t;", "int32_t more; } padded_t;", "within the older struct's size"),
        ],
    );
}

#[test]
fn an_addition_must_be_recorded_and_is_then_guarded() {
    let (before, after) = mutate(
        "additions",
        [
            ("} pool_stats_t;", "size_t more; } pool_stats_t;"),
            ("} padded_t;", "size_t more; } padded_t;"),
            ("void exception_clear(", "void pool_more(void); void exception_clear("),
            ("#define POOL_SUCCESS", "#define POOL_more (1 << 3)\n#define POOL_SUCCESS"),
            ("} rigid_t;", "} rigid_t; typedef struct more_t { int a; } more_t;"),
        ],
    );
    for after in after {
        let why = check(&before, &after).unwrap_err();
        assert!(why.contains("make abi") && why.contains("more"), "{why}");
        let grown = record(&before, &after).unwrap();
        assert!(grown.starts_with(&before));
        assert_eq!(check(&grown, &after), Ok(()));
        assert!(check(&grown, &before).unwrap_err().contains("is gone"));
    }
}

#[test]
fn comments_spacing_and_the_version_are_not_part_of_it() {
    let (before, after) = mutate(
        "cosmetics",
        [
            (
                "struct pool_t *pool, size_t keep_bytes)",
                "\n pool_t *pool, // Which.\n size_t keep_bytes\n)",
            ),
            ("#define POOL_VERSION_MAJOR ", "#define POOL_VERSION_MAJOR 9"),
        ],
    );
    for after in after {
        assert_eq!(check(&before, &after), Ok(()));
    }
}

#[test]
#[should_panic(expected = "teach tests/abi/describe.rs")]
fn c_that_the_guard_cannot_read_is_not_passed_over() {
    describe(&(header() + "typedef enum { POOL_A } pool_e;\n"), "unreadable");
}
