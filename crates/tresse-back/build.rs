fn main() {
    tresse_spec::emit::write("functions.rs", &tresse_spec::emit::back_functions());
}
