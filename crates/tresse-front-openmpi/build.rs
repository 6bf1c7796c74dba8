use tresse_spec::{Abi, emit};

fn main() {
    emit::library(Abi::OpenMpi, "libmpi.so.40");
}
