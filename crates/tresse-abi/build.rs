fn main() {
    tresse_spec::emit::write("entries.rs", &tresse_spec::emit::waist_entries());
}
