use tresse_spec::{Abi, emit};

fn main() {
    emit::library(Abi::Mpich, "libmpi.so.12");
}
