fn main() {
    tresse_spec::emit::write("entries.rs", &tresse_spec::emit::waist_entries());
    // Fronts export the same names, and this library's own uses of them must stay inside it.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-Bsymbolic");
}
