use tresse_spec::{Abi, emit};

fn main() {
    emit::write("functions.rs", &emit::back_functions());
    for (abi, file) in [(Abi::Standard, "standard.rs"), (Abi::Mpich, "mpich.rs"), (Abi::OpenMpi, "open_mpi.rs")] {
        emit::write(file, &emit::abi_constants(abi));
    }
}
