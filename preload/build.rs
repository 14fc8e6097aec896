//! Sets how the library is linked.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    // `initfirst`: fork handlers that are registered first take their locks last, so everybody
    // else's may allocate.
    // Not `-Bsymbolic`, with which `dlsym` would find our operators before the program's.
    for argument in
        ["-soname,libpool_malloc.so", "-z,nodelete", "-z,initfirst", "-Bsymbolic-functions"]
    {
        println!("cargo::rustc-cdylib-link-arg=-Wl,{argument}");
    }
    // An unwinder of our own. The shared one calls malloc under a lock that a backtrace would take
    // again, and needing it would displace a newer one that the program ships.
    println!("cargo::rustc-link-lib=static:-bundle=gcc_eh");
}
