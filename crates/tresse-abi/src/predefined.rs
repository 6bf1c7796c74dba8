//! The objects that exist from the start.

use crate::library::Phase;
use crate::prelude::*;
use crate::table::predefined_name;
use standard::*;
use std::ffi::CString;
use tresse_layout::{Datatype, Operator, Primitive, Primitive::*};

const ELEMENTS: &[(Primitive, &[Handle])] = &[
    (Signed(1), &[CHAR, SIGNED_CHAR, INT8_T, INTEGER1, CHARACTER]),
    (Signed(2), &[SHORT, INT16_T, INTEGER2]),
    (Signed(4), &[INT, INT32_T, INTEGER, INTEGER4]),
    (Signed(8), &[LONG_LONG, INT64_T, INTEGER8, AINT, COUNT, OFFSET]),
    (Signed(16), &[INTEGER16]),
    (Unsigned(1), &[UNSIGNED_CHAR, UINT8_T, BYTE, PACKED]),
    (Unsigned(2), &[UNSIGNED_SHORT, UINT16_T]),
    (Unsigned(4), &[UNSIGNED, UINT32_T]),
    (Unsigned(8), &[UNSIGNED_LONG_LONG, UINT64_T]),
    (Long, &[LONG]),
    (UnsignedLong, &[UNSIGNED_LONG]),
    (WideCharacter, &[WCHAR]),
    (Float(2), &[REAL2, MPIX_C_FLOAT16]),
    (Float(4), &[FLOAT, REAL, REAL4]),
    (Float(8), &[DOUBLE, DOUBLE_PRECISION, REAL8]),
    (Float(16), &[REAL16]),
    (LongDouble, &[LONG_DOUBLE]),
    (Complex(2), &[COMPLEX4]),
    (Complex(4), &[C_FLOAT_COMPLEX, CXX_FLOAT_COMPLEX, COMPLEX, COMPLEX8]),
    (Complex(8), &[C_DOUBLE_COMPLEX, CXX_DOUBLE_COMPLEX, DOUBLE_COMPLEX, COMPLEX16]),
    (Complex(16), &[COMPLEX32]),
    (LongDoubleComplex, &[C_LONG_DOUBLE_COMPLEX, CXX_LONG_DOUBLE_COMPLEX]),
    (Logical(1), &[C_BOOL, CXX_BOOL, LOGICAL1]),
    (Logical(2), &[LOGICAL2]),
    (Logical(4), &[LOGICAL, LOGICAL4]),
    (Logical(8), &[LOGICAL8]),
    (Logical(16), &[LOGICAL16]),
];

/// Each pair type, with the types of its value and of its index.
pub(crate) const PAIRS: [[Handle; 3]; 9] = [
    [FLOAT_INT, FLOAT, INT],
    [DOUBLE_INT, DOUBLE, INT],
    [LONG_INT, LONG, INT],
    [TWO_INT, INT, INT],
    [SHORT_INT, SHORT, INT],
    [LONG_DOUBLE_INT, LONG_DOUBLE, INT],
    [TWO_REAL, REAL, REAL],
    [TWO_DOUBLE_PRECISION, DOUBLE_PRECISION, DOUBLE_PRECISION],
    [TWO_INTEGER, INTEGER, INTEGER],
];

const OPERATORS: [(Handle, Operator); 12] = [
    (SUM, Operator::Sum),
    (PROD, Operator::Product),
    (MIN, Operator::Minimum),
    (MAX, Operator::Maximum),
    (BAND, Operator::BitAnd),
    (BOR, Operator::BitOr),
    (BXOR, Operator::BitXor),
    (LAND, Operator::And),
    (LOR, Operator::Or),
    (LXOR, Operator::Xor),
    (MINLOC, Operator::MinimumLocation),
    (MAXLOC, Operator::MaximumLocation),
];

/// The size of a predefined datatype that is one element, and 0 for any other handle.
#[inline(always)]
pub(crate) fn element_size(datatype: Handle) -> usize {
    const SIZES: &[u8; Handle::PREDEFINED_END] = &{
        let (mut sizes, mut elements) = ([0; Handle::PREDEFINED_END], ELEMENTS);
        while let [(element, handles), other_elements @ ..] = elements {
            let mut handles = *handles;
            while let [handle, rest @ ..] = handles {
                (sizes[handle.0], handles) = (element.size() as u8, rest);
            }
            elements = other_elements;
        }
        sizes
    };
    SIZES.get(datatype.0).map_or(0, |size| usize::from(*size))
}

pub(crate) fn name_of(handle: Handle) -> CString {
    match handle {
        // The standard calls their other names synonyms of these.
        LONG_LONG => c"MPI_LONG_LONG_INT".into(),
        C_FLOAT_COMPLEX => c"MPI_C_COMPLEX".into(),
        _ => CString::new(predefined_name(handle).unwrap_or_default()).unwrap_or_default(),
    }
}

impl Library {
    pub fn predefine(&self) {
        if self.phase.get() != Phase::Untouched {
            return;
        }
        self.phase.set(Phase::Uninitialized);
        let elements =
            || ELEMENTS.iter().flat_map(|(element, handles)| handles.iter().map(|handle| (*handle, *element)));
        let element = |wanted| elements().find(|(handle, _)| *handle == wanted).expect("a pair is of listed types").1;
        let singles = elements().map(|(handle, element)| (handle, Datatype::primitive(element)));
        let singles = singles.chain([(LB, Datatype::marker(false)), (UB, Datatype::marker(true))]);
        for (handle, layout) in
            singles.chain(PAIRS.map(|[pair, value, index]| (pair, Datatype::pair(element(value), element(index)))))
        {
            let datatype = TypeObject::new(layout, Recipe { combiner: COMBINER_NAMED, ..Recipe::default() });
            datatype.name.replace(Some(name_of(handle)));
            datatype.commit();
            self.datatypes.predefine(handle, datatype);
        }
        OPERATORS
            .into_iter()
            .for_each(|(handle, operator)| self.operations.predefine(handle, Operation::Builtin(operator)));
        [REPLACE, NO_OP].into_iter().for_each(|handle| self.operations.predefine(handle, Operation::OneSided));
        [ERRORS_ARE_FATAL, ERRORS_ABORT].into_iter().for_each(|handle| self.handlers.predefine(handle, Handler::Abort));
        self.handlers.predefine(ERRORS_RETURN, Handler::Return);
        self.groups.predefine(GROUP_EMPTY, Default::default());
        self.infos.predefine(INFO_ENV, crate::calls::info::environment());
    }
}
