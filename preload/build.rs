//! Sets how the library is linked.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    println!(r#"cargo::rustc-check-cfg=cfg(feature, values("dynamic-tls", "test-hooks"))"#);
    // `initfirst`: fork handlers that are registered first take their locks last, so everybody
    // else's may allocate.
    for argument in ["-soname,libpool_malloc.so", "-z,nodelete", "-z,initfirst", "-Bsymbolic"] {
        println!("cargo::rustc-cdylib-link-arg=-Wl,{argument}");
    }
}
