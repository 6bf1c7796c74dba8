fn main() {
    tresse_spec::emit::write("constants.rs", &tresse_spec::emit::standard_constants());
}
