fn main() {
    tresse_spec::emit::write("functions.rs", &tresse_spec::emit::tap_functions());
}
