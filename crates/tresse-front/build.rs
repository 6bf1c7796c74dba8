use tresse_spec::emit;

fn main() {
    emit::write("functions.rs", &emit::front_functions());
    emit::write("bindings.rs", &emit::fortran_bindings());
    emit::write("described.rs", &emit::described_bindings());
}
