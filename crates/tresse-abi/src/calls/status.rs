//! Reading and setting statuses.

use crate::prelude::*;

pub fn get_count(_: &Library, status: &Status, datatype: Type) -> Result<i64> {
    let (bytes, size) = (status.bytes as usize, datatype.layout.size());
    Ok(if bytes.is_multiple_of(size) { (bytes / size.max(1)) as i64 } else { UNDEFINED.into() })
}

pub fn get_elements(_: &Library, status: &Status, datatype: Type) -> Result<i64> {
    Ok(datatype.layout.elements_in(status.bytes as usize).map_or(UNDEFINED.into(), |elements| elements as i64))
}

pub fn test_cancelled(_: &Library, status: &Status) -> Result<bool> {
    Ok(status.cancelled != 0)
}

pub fn status_set_cancelled(_: &Library, status: &mut Status, cancelled: bool) -> Result<()> {
    status.cancelled = cancelled.into();
    Ok(())
}

pub fn status_set_elements(_: &Library, status: &mut Status, datatype: Type, elements: usize) -> Result<()> {
    status.bytes = datatype.layout.bytes_of_elements(elements)? as u64;
    Ok(())
}

macro_rules! public_fields {
    ($($field:ident: $get:ident $set:ident),*) => {$(
        pub fn $get(_: &Library, status: &Status) -> Result<i32> {
            Ok(undisguised(status.$field))
        }

        pub fn $set(_: &Library, status: &mut Status, value: i32) -> Result<()> {
            status.$field = value;
            Ok(())
        }
    )*};
}

public_fields!(source: status_get_source status_set_source, tag: status_get_tag status_set_tag, error: status_get_error status_set_error);
