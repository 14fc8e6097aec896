//! The tests compile C for their own target, which cargo names only to a build script.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rustc-env=POOL_TARGET={}", std::env::var("TARGET").unwrap());
}
