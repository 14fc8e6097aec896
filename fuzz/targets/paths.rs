//! The input is a list of paths.

#![no_main]

use pool_model::paths::{Format, Shard, split_folder, split_list};

libfuzzer_sys::fuzz_target!(|list: &[u8]| {
    let paths: Vec<_> = split_list(list).collect();
    let untidy = [b"; ", &paths.join(&b" \r\n;\t"[..])[..], b";\n"].concat();
    assert!(split_list(&untidy).eq(paths.iter().copied()));

    for path in paths {
        assert!(!path.is_empty() && !path.contains(&b';'));
        let (folder, name) = split_folder(path);
        assert!([folder, name].concat() == path && !name.contains(&b'/'));
        assert!(Format::of(path) == Format::of(&name.to_ascii_uppercase()));
        let Some(shard) = Shard::of(path) else { continue };
        assert!(shard.number <= shard.count && *shard.sibling(shard.number).unwrap() == *path);
        for number in [0, shard.count / 2, shard.count] {
            let sibling = shard.sibling(number).unwrap();
            assert!(split_folder(&sibling).0 == folder && Format::of(&sibling) == Format::of(path));
            let found = Shard::of(&sibling).unwrap();
            assert_eq!((found.number, found.count), (number, shard.count));
        }
    }
});
