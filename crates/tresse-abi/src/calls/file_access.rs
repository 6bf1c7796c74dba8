//! Reading and writing. A non-blocking call does its work at once, and alone, so that it never waits for another rank.

use super::file::File;
use crate::prelude::*;
use crate::requests::{self, Request};
use tresse_mpi::{Position, Transfer};

const READS: bool = false;
const WRITES: bool = true;
const ALONE: bool = false;
const TOGETHER: bool = true;

fn access(
    library: &Library,
    file: &File,
    position: Position,
    data: Data,
    writes: bool,
    is_collective: bool,
) -> Result<usize> {
    let datatype = library.datatypes.get(data.datatype)?.layout.clone();
    file.file.access(position, Transfer { data: data.buffer(library)?, datatype, writes }, is_collective)
}

fn report(status: Option<&mut Status>, moved: Result<usize>) -> Result<()> {
    requests::describe(status, standard::ANY_SOURCE, standard::ANY_TAG, *moved.as_ref().unwrap_or(&0));
    moved.map(drop)
}

/// Each function, with its offset if it has one, and where and how it accesses the file.
macro_rules! accesses {
    ($($form:ident $name:ident ($($offset:ident)?) $position:expr, $writes:ident, $is_collective:ident;)*) => {$(
        accesses!(@$form $name ($($offset)?) |library, file, data| access(library, &file, $position, data, $writes, $is_collective));
    )*};
    (@blocking $name:ident ($($offset:ident)?) |$library:ident, $file:ident, $data:ident| $work:expr) => {
        pub fn $name($library: &Library, $file: File, $($offset: i64,)? $data: Data, status: Option<&mut Status>) -> Result<()> {
            report(status, $work)
        }
    };
    (@immediate $name:ident ($($offset:ident)?) |$library:ident, $file:ident, $data:ident| $work:expr) => {
        pub fn $name($library: &Library, $file: File, $($offset: i64,)? $data: Data) -> Result<Handle> {
            $library.requests.insert(Request::Moved($work?))
        }
    };
    (@split $name:ident ($($offset:ident)?) |$library:ident, $file:ident, $data:ident| $work:expr) => {
        pub fn $name($library: &Library, $file: File, $($offset: i64,)? $data: Data) -> Result<()> {
            require!($file.split.get().is_none(), IO, "a split collective has begun on this file; end it first");
            $work.map(|moved| $file.split.set(Some(moved)))
        }
    };
}

accesses! {
    blocking file_read () Position::Own, READS, ALONE;
    blocking file_read_all () Position::Own, READS, TOGETHER;
    blocking file_read_at (offset) Position::At(offset), READS, ALONE;
    blocking file_read_at_all (offset) Position::At(offset), READS, TOGETHER;
    blocking file_read_shared () Position::Shared, READS, ALONE;
    blocking file_read_ordered () Position::Ordered, READS, TOGETHER;
    blocking file_write () Position::Own, WRITES, ALONE;
    blocking file_write_all () Position::Own, WRITES, TOGETHER;
    blocking file_write_at (offset) Position::At(offset), WRITES, ALONE;
    blocking file_write_at_all (offset) Position::At(offset), WRITES, TOGETHER;
    blocking file_write_shared () Position::Shared, WRITES, ALONE;
    blocking file_write_ordered () Position::Ordered, WRITES, TOGETHER;
    immediate file_iread () Position::Own, READS, ALONE;
    immediate file_iread_at (offset) Position::At(offset), READS, ALONE;
    immediate file_iread_shared () Position::Shared, READS, ALONE;
    immediate file_iwrite () Position::Own, WRITES, ALONE;
    immediate file_iwrite_at (offset) Position::At(offset), WRITES, ALONE;
    immediate file_iwrite_shared () Position::Shared, WRITES, ALONE;
    split file_read_all_begin () Position::Own, READS, TOGETHER;
    split file_read_at_all_begin (offset) Position::At(offset), READS, TOGETHER;
    split file_read_ordered_begin () Position::Ordered, READS, TOGETHER;
    split file_write_all_begin () Position::Own, WRITES, TOGETHER;
    split file_write_at_all_begin (offset) Position::At(offset), WRITES, TOGETHER;
    split file_write_ordered_begin () Position::Ordered, WRITES, TOGETHER;
}

pub fn file_read_all_end(_: &Library, file: File, _buffer: Opaque, status: Option<&mut Status>) -> Result<()> {
    report(status, file.split.take().ok_or_else(|| error!(IO, "no split collective has begun on this file")))
}
