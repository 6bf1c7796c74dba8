fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    // The build that programs load is the one without the standard library; make sure that it needs nothing at all.
    if std::env::var_os("TRESSE_BUILDING_RUNTIME").is_some() {
        println!("cargo::rustc-cdylib-link-arg=-nostdlib");
        println!("cargo::rustc-cdylib-link-arg=-Wl,-z,defs");
    }
}
