//! Making datatypes. Each keeps its arguments for `MPI_Type_get_contents`.

use crate::prelude::*;
use crate::table::share;
use smallvec::SmallVec;
use standard::*;
use tresse_layout::{Axis, Block, Datatype, Distribution, Primitive, TooLarge};

type Made = Result<Shared<TypeObject>>;

#[inline(always)]
fn made(layout: Datatype, combiner: i32, numbers: &[&Numbers], old: &Type) -> Made {
    Ok(share(TypeObject::new(layout, Recipe::new(combiner, numbers, [old.keep()].into()))))
}

/// Whether displacements and strides are in bytes or in extents of the old type.
#[derive(Clone, Copy)]
enum Unit {
    Bytes,
    Extents,
}

impl Unit {
    fn bytes(self, distance: i64, old: &Datatype) -> Result<isize> {
        let unit = if matches!(self, Self::Bytes) { 1 } else { old.extent() };
        Ok((distance as isize).checked_mul(unit).ok_or(TooLarge)?)
    }
}

#[inline(always)]
fn length(lengths: &Numbers, index: usize) -> Result<usize> {
    lengths.count(index).map_err(|error| error.reclassed(Class::ARG))
}

pub fn type_contiguous(_: &Library, count: Numbers, old: Type) -> Made {
    made(old.layout.contiguous(count.count(0)?)?, COMBINER_CONTIGUOUS, &[&count], &old)
}

#[inline(always)]
fn strided(combiner: i32, unit: Unit, count: Numbers, block: Numbers, stride: Numbers, old: Type) -> Made {
    let layout = old
        .layout
        .contiguous(length(&block, 0)?)?
        .repeated(count.count(0)?, unit.bytes(stride.first(), &old.layout)?)?;
    made(layout, combiner, &[&count, &block, &stride], &old)
}

#[inline(always)]
pub fn type_vector(library: &Library, count: Numbers, block: Numbers, stride: Numbers, old: Type) -> Made {
    if count.width != Width::Int || !old.is_predefined() {
        return new_vector(count, block, stride, old);
    }
    let ints = [&count, &block, &stride].map(|number| number.first() as i32);
    let mut recent = library.recent_vectors.borrow_mut();
    let place = ints.iter().fold(old.handle().0, |sum, int| sum.wrapping_mul(7).wrapping_add(*int as usize));
    let place = place % recent.len();
    let is_spare = |kept: &&Shared<TypeObject>| {
        Rc::strong_count(kept) == 1 && *kept.recipe.ints == ints && kept.recipe.datatypes[0].handle() == old.handle()
    };
    match recent[place].as_ref().filter(is_spare) {
        Some(kept) => Ok(kept.clone()).inspect(|kept| kept.renew()),
        None => new_vector(count, block, stride, old).inspect(|new| recent[place] = Some(new.clone())),
    }
}

#[inline(never)]
fn new_vector(count: Numbers, block: Numbers, stride: Numbers, old: Type) -> Made {
    strided(COMBINER_VECTOR, Unit::Extents, count, block, stride, old)
}

pub fn type_create_hvector(_: &Library, count: Numbers, block: Numbers, stride: Numbers, old: Type) -> Made {
    strided(COMBINER_HVECTOR, Unit::Bytes, count, block, stride, old)
}

fn blocks<'a>(
    unit: Unit,
    lengths: &Numbers,
    displacements: &Numbers,
    type_of: impl Fn(usize) -> &'a Datatype,
) -> Result<Vec<Block<'a>>> {
    let mut blocks = Vec::with_capacity(displacements.values.len());
    for (index, distance) in displacements.values.iter().enumerate() {
        let datatype = type_of(index);
        blocks.push(Block { displacement: unit.bytes(*distance, datatype)?, count: length(lengths, index)?, datatype });
    }
    Ok(blocks)
}

fn indexed(combiner: i32, unit: Unit, count: Numbers, lengths: Numbers, displacements: Integers, old: Type) -> Made {
    let displacements = displacements.read(count.count(0)?)?;
    let layout = Datatype::indexed(&blocks(unit, &lengths, &displacements, |_| &old.layout)?)?;
    made(layout, combiner, &[&count, &lengths, &displacements], &old)
}

pub fn type_indexed(_: &Library, count: Numbers, lengths: Integers, displacements: Integers, old: Type) -> Made {
    indexed(COMBINER_INDEXED, Unit::Extents, count.clone(), lengths.read(count.count(0)?)?, displacements, old)
}

pub fn type_create_hindexed(
    _: &Library,
    count: Numbers,
    lengths: Integers,
    displacements: Integers,
    old: Type,
) -> Made {
    indexed(COMBINER_HINDEXED, Unit::Bytes, count.clone(), lengths.read(count.count(0)?)?, displacements, old)
}

pub fn type_create_indexed_block(
    _: &Library,
    count: Numbers,
    length: Numbers,
    displacements: Integers,
    old: Type,
) -> Made {
    indexed(COMBINER_INDEXED_BLOCK, Unit::Extents, count, length, displacements, old)
}

pub fn type_create_hindexed_block(
    _: &Library,
    count: Numbers,
    length: Numbers,
    displacements: Integers,
    old: Type,
) -> Made {
    indexed(COMBINER_HINDEXED_BLOCK, Unit::Bytes, count, length, displacements, old)
}

pub fn type_create_struct(
    library: &Library,
    count: Numbers,
    lengths: Integers,
    displacements: Integers,
    types: Array<Handle>,
) -> Made {
    let len = count.count(0)?;
    let (lengths, displacements) = (lengths.read(len)?, displacements.read(len)?);
    let datatypes: SmallVec<[_; 1]> =
        types.read(len)?.iter().map(|handle| Ok(library.datatypes.get(*handle)?.keep())).collect::<Result<_>>()?;
    let layout =
        Datatype::structure(&blocks(Unit::Bytes, &lengths, &displacements, |index| &datatypes[index].layout)?)?;
    Ok(share(TypeObject::new(layout, Recipe::new(COMBINER_STRUCT, &[&count, &lengths, &displacements], datatypes))))
}

pub fn type_create_resized(_: &Library, old: Type, lower: Numbers, extent: Numbers) -> Made {
    let layout = old.layout.resized(lower.first() as isize, extent.first() as isize)?;
    // Open MPI needs no further commit here, and its programs count on that.
    made(layout, COMBINER_RESIZED, &[&lower, &extent], &old).inspect(|resized| commit_like(resized, &old))
}

fn commit_like(new: &TypeObject, old: &TypeObject) {
    if old.committed.get() {
        new.commit();
    }
}

pub fn type_dup(library: &Library, old: Type) -> Made {
    let (copy, old) = (made((*old.layout).clone(), COMBINER_DUP, &[], &old)?, old.keep());
    commit_like(&copy, &old);
    old.attributes.copy_to(library, old.handle(), &copy.attributes).map(|()| copy)
}

fn array_part(mut axes: Vec<Axis>, order: i32, old: &Type) -> Result<Datatype> {
    require!(
        order == ORDER_C || order == ORDER_FORTRAN,
        ARG,
        "order is {order}, which is neither MPI_ORDER_C nor MPI_ORDER_FORTRAN"
    );
    if order == ORDER_C {
        axes.reverse();
    }
    Ok(old.layout.array_part(&axes)?)
}

pub fn type_create_subarray(
    _: &Library,
    Size(dimensions): Size,
    sizes: Integers,
    lens: Integers,
    starts: Integers,
    order: i32,
    old: Type,
) -> Made {
    let (sizes, lens, starts) = (sizes.read(dimensions)?, lens.read(dimensions)?, starts.read(dimensions)?);
    let axis = |index| {
        let (size, len, start) = (length(&sizes, index)?, length(&lens, index)?, length(&starts, index)?);
        require!(
            start + len <= size,
            ARG,
            "{len} elements from {start} on do not fit in dimension {index}, of size {size}"
        );
        Ok(Axis { size, taken: Distribution::Range { start, len } })
    };
    let layout = array_part((0..dimensions).map(axis).collect::<Result<_>>()?, order, &old)?;
    made(
        layout,
        COMBINER_SUBARRAY,
        &[&Numbers::ints(&[dimensions as i32]), &sizes, &lens, &starts, &Numbers::ints(&[order])],
        &old,
    )
}

pub fn type_create_darray(
    _: &Library,
    ranks: i32,
    rank: i32,
    Size(dimensions): Size,
    sizes: Integers,
    kinds: Array<i32>,
    blocks: Array<i32>,
    grid: Array<i32>,
    order: i32,
    old: Type,
) -> Made {
    let (sizes, kinds, blocks, grid) =
        (sizes.read(dimensions)?, kinds.read(dimensions)?, blocks.read(dimensions)?, grid.read(dimensions)?);
    require!((0..ranks).contains(&rank), RANK, "rank is {}, but size is {ranks}", undisguised(rank));
    let product = grid.iter().try_fold(1_i32, |product, len| product.checked_mul(*len).filter(|_| *len > 0));
    require!(product == Some(ranks), ARG, "the process grid does not have {ranks} places");
    let place = tresse_mpi::Cartesian(grid.iter().map(|len| (*len as u32, false)).collect()).coordinates(rank as u32);
    let axis = |index: usize| {
        let (size, owners, kind) = (length(&sizes, index)?, grid[index] as usize, kinds[index]);
        // A front passes a block size that equals the code for the default as its negative.
        let given = (blocks[index] != DISTRIBUTE_DFLT_DARG).then_some(blocks[index].unsigned_abs() as usize);
        let block = match kind {
            DISTRIBUTE_NONE => size,
            DISTRIBUTE_BLOCK => given.unwrap_or(size.div_ceil(owners)),
            DISTRIBUTE_CYCLIC => given.unwrap_or(1),
            _ => return Err(error!(ARG, "{kind} is not a distribution")),
        };
        let covers = size == 0 || (block > 0 && (kind == DISTRIBUTE_CYCLIC || block.saturating_mul(owners) >= size));
        require!(covers, ARG, "blocks of {block} on {owners} ranks do not cover dimension {index}, of size {size}");
        Ok(Axis { size, taken: Distribution::Cyclic { block, owners, owner: place[index] as usize } })
    };
    let layout = array_part((0..dimensions).map(axis).collect::<Result<_>>()?, order, &old)?;
    let rest = Numbers::ints(&[kinds, blocks, grid, &[order]].concat());
    made(layout, COMBINER_DARRAY, &[&Numbers::ints(&[ranks, rank, dimensions as i32]), &sizes, &rest], &old)
}

/// The datatype of a Fortran kind. The same arguments always give the same one.
fn of_kind(library: &Library, combiner: i32, arguments: &[i32], element: Option<Primitive>) -> Made {
    let mut known = library.fortran_types.borrow_mut();
    if let Some(datatype) =
        known.iter().find(|known| known.recipe.combiner == combiner && *known.recipe.ints == *arguments)
    {
        return Ok(datatype.clone());
    }
    let element = element.ok_or_else(|| error!(ARG, "no Fortran kind has the precision and range {arguments:?}"))?;
    let datatype = share(TypeObject::new(
        Datatype::primitive(element),
        Recipe { combiner, ints: arguments.into(), ..Recipe::default() },
    ));
    datatype.commit();
    known.push(datatype.clone());
    Ok(datatype)
}

/// The real and the complex element with that many decimal digits and that range of exponents.
fn floating_kind(digits: i32, range: i32) -> Option<[Primitive; 2]> {
    use Primitive::*;
    let extended = if cfg!(target_arch = "x86_64") { 18 } else { 0 };
    let kinds = [
        (6, 37, [Float(4), Complex(4)]),
        (15, 307, [Float(8), Complex(8)]),
        (extended, 4931, [LongDouble, LongDoubleComplex]),
        (33, 4931, [Float(16), Complex(16)]),
    ];
    kinds
        .into_iter()
        .find(|kind| digits <= kind.0 && range <= kind.1 && (digits, range) != (UNDEFINED, UNDEFINED))
        .map(|kind| kind.2)
}

pub fn type_create_f90_real(library: &Library, digits: i32, range: i32) -> Made {
    of_kind(library, COMBINER_F90_REAL, &[digits, range], floating_kind(digits, range).map(|[real, _]| real))
}

pub fn type_create_f90_complex(library: &Library, digits: i32, range: i32) -> Made {
    of_kind(library, COMBINER_F90_COMPLEX, &[digits, range], floating_kind(digits, range).map(|[_, complex]| complex))
}

pub fn type_create_f90_integer(library: &Library, range: i32) -> Made {
    let size = [(2, 1), (4, 2), (9, 4), (18, 8), (38, 16)].into_iter().find(|(digits, _)| range <= *digits);
    of_kind(library, COMBINER_F90_INTEGER, &[range], size.map(|(_, size)| Primitive::Signed(size)))
}
