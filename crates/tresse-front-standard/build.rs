use tresse_spec::{Abi, emit};

fn main() {
    emit::library(Abi::Standard, "libmpi_abi.so.1");
}
