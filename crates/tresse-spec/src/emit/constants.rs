//! Constants and predefined handles, as Rust.

use super::{join, lines};
use crate::kind::{CODED, HANDLES};
use crate::{Abi, constants, handles};

/// The standard ABI's values.
pub fn standard_constants() -> String {
    let (constants, handles) = (constants(), handles());
    let integers =
        constants.iter().map(|constant| format!("pub const {}: i32 = {};", constant.name, constant.standard()));
    let identifier = |name: &str| name.strip_prefix('2').map_or(name.to_owned(), |rest| format!("TWO_{rest}"));
    let predefined = handles
        .iter()
        .map(|handle| format!("pub const {}: Handle = Handle({});", identifier(handle.name), handle.standard));
    let errors = constants.iter().filter(|constant| constant.kind == "error");
    let errors = join(errors.map(|error| format!("({}, \"MPI_{}\")", error.standard(), error.name)), ", ");
    let names =
        join(handles.iter().map(|handle| format!("(Handle({}), {:?})", handle.standard, handle.full_name())), ", ");
    let tables = [
        format!("pub const ERROR_NAMES: &[(i32, &str)] = &[{errors}];"),
        format!("pub const HANDLE_NAMES: &[(Handle, &str)] = &[{names}];"),
    ];
    lines(integers.chain(predefined).chain(tables))
}

/// An expression for one ABI's `Constants`.
pub fn abi_constants(abi: Abi) -> String {
    let (constants, handles) = (constants(), handles());
    let coded = CODED.map(|kind| {
        let of_kind = constants.iter().filter(|constant| constant.kind == kind);
        let pairs = of_kind.filter_map(|constant| Some(format!("({}, {})", constant.value(abi)?, constant.standard())));
        format!("{kind}: &[{}],", join(pairs, ", "))
    });
    let limits = constants.iter().filter(|constant| constant.kind == "limit");
    let limits = limits.filter_map(|limit| Some(format!("(\"{}\", {})", limit.name, limit.value(abi)?)));
    let integers = HANDLES.map(|(kind, _)| {
        let pairs = handles.iter().filter(|handle| handle.kind == kind).filter_map(|handle| {
            let own = match abi {
                Abi::Standard => handle.standard,
                Abi::Mpich => handle.mpich,
                Abi::OpenMpi => handle.open_mpi?.1,
            };
            Some(format!("({}, {})", own as i32, handle.standard))
        });
        format!("&[{}]", join(pairs, ", "))
    });
    format!(
        "Constants {{\n{}limits: &[{}],\nhandles: [{}],\n}}",
        lines(coded),
        join(limits, ", "),
        join(integers, ",\n")
    )
}
