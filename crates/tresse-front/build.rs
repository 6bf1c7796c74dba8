use tresse_spec::{Abi, emit};

fn main() {
    emit::write("functions.rs", &emit::front_functions());
    emit::write("direct.rs", &emit::direct_functions());
    emit::write("bindings.rs", &emit::fortran_bindings());
    emit::write("described.rs", &emit::described_bindings());
    for (abi, file) in [(Abi::Standard, "standard.rs"), (Abi::Mpich, "mpich.rs"), (Abi::OpenMpi, "open_mpi.rs")] {
        emit::write(file, &emit::abi_constants(abi));
    }
}
