//! Layouts that container runtimes make, as files. `c_tests/cgroups.c` has the real kernel's.

use super::cgroup_limit;
use std::ffi::CString;
use std::fs;

/// `@` in the mounts is the folder that `files` are in.
fn limit(name: &str, cgroups: &str, mounts: &str, files: &[(&str, &str)]) -> usize {
    let folder = std::env::temp_dir().join(format!("libpool-{name}-{}", std::process::id()));
    let mounts = mounts.replace('@', folder.to_str().unwrap());
    for (path, text) in files.iter().chain(&[("cgroup", cgroups), ("mountinfo", &mounts)]) {
        fs::create_dir_all(folder.join(path).parent().unwrap()).unwrap();
        fs::write(folder.join(path), format!("{text}\n")).unwrap();
    }
    let path = |name| CString::new(folder.join(name).to_str().unwrap()).unwrap();
    let limit = cgroup_limit(&path("cgroup"), &path("mountinfo"));
    fs::remove_dir_all(folder).unwrap();
    limit.unwrap()
}

#[test]
fn a_mount_is_found_after_a_long_line_and_under_an_escaped_name() {
    let overlay = format!("1 0 0:1 / / rw - overlay overlay lowerdir={}", "x".repeat(9000));
    let mounts = format!("{overlay}\n2 1 0:2 / @/c\\040g rw shared:9 master:1 - cgroup2 none rw");
    let files = [("c g/a:b/memory.max", "700"), ("c g/a:b/c/memory.max", "max")];
    assert_eq!(limit("escaped", "0::/a:b/c", &mounts, &files), 700);
}

#[test]
fn a_container_may_see_only_its_own_part_of_version_one() {
    let cgroups = "5:cpu:/other\n4:blkio,memory:/docker/1\n0::/";
    let mounts = "1 0 0:1 /docker/1 @/cpu rw - cgroup cgroup rw,cpu\n\
        2 0 0:2 /docker/1 @/memory ro - cgroup cgroup rw,blkio,memory\n\
        3 0 0:3 / @/unified rw - cgroup2 cgroup2 rw";
    let own = [("memory/memory.limit_in_bytes", "900"), ("cpu/memory.limit_in_bytes", "1")];
    assert_eq!(limit("own", cgroups, mounts, &own), 900);
    let inherited = ("memory/memory.stat", "rss 5\nhierarchical_memory_limit 800");
    assert_eq!(limit("inherited", cgroups, mounts, &[own[0], inherited]), 800);
}

#[test]
fn the_limits_of_other_cgroups_do_not_count() {
    let files = [("v2/memory.max", "1"), ("v2b/memory.max", "2"), ("b/memory.max", "3")];
    let mounted_at = |root| format!("1 0 0:1 {root} @/v2 rw - cgroup2 cgroup2 rw");
    assert_eq!(limit("inside", "0::/a/b", &mounted_at("/a"), &files), 1);
    assert_eq!(limit("prefix", "0::/ab", &mounted_at("/a"), &files), usize::MAX);
    assert_eq!(limit("outside", "0::/../b", &mounted_at("/"), &files), usize::MAX);
}
