//! Groups.

use crate::prelude::*;
use tresse_mpi::{Comparison, Group as Members, Peer};

pub(super) fn comparison_code(comparison: Comparison, same_order: i32) -> i32 {
    match comparison {
        Comparison::SameOrder => same_order,
        Comparison::SameMembers => standard::SIMILAR,
        Comparison::Unequal => standard::UNEQUAL,
    }
}

fn member(group: &Members, rank: i32) -> Result<Peer> {
    let size = group.size();
    group
        .peers()
        .get(rank as usize)
        .copied()
        .ok_or_else(|| error!(RANK, "a rank is {}, but the group has {size}", undisguised(rank)))
}

fn chosen(group: &Members, ranks: impl IntoIterator<Item = i32>) -> Result<Members> {
    let mut seen = vec![false; group.size()];
    let choose = |rank: i32| {
        let peer = member(group, rank)?;
        require!(!std::mem::replace(&mut seen[rank as usize], true), RANK, "rank {rank} is listed twice");
        Ok(peer)
    };
    ranks.into_iter().map(choose).collect()
}

pub fn group_size(_: &Library, group: Group) -> Result<usize> {
    Ok(group.size())
}

pub fn group_rank(library: &Library, group: Group) -> Result<i32> {
    let me = library.comms.get(standard::COMM_SELF)?.me();
    Ok(group.rank_of(me).map_or(UNDEFINED, |rank| rank as i32))
}

pub fn group_compare(_: &Library, first: Group, second: Group) -> Result<i32> {
    Ok(comparison_code(first.compare(&second), standard::IDENT))
}

pub fn group_union(_: &Library, first: Group, second: Group) -> Result<Members> {
    Ok(first.union(&second))
}

pub fn group_intersection(_: &Library, first: Group, second: Group) -> Result<Members> {
    Ok(first.intersection(&second))
}

pub fn group_difference(_: &Library, first: Group, second: Group) -> Result<Members> {
    Ok(first.difference(&second))
}

pub fn group_incl(_: &Library, group: Group, Size(count): Size, ranks: Array<i32>) -> Result<Members> {
    chosen(&group, ranks.read(count)?.iter().copied())
}

pub fn group_excl(_: &Library, group: Group, Size(count): Size, ranks: Array<i32>) -> Result<Members> {
    Ok(group.difference(&chosen(&group, ranks.read(count)?.iter().copied())?))
}

fn in_ranges(group: &Members, ranges: &[[i32; 3]]) -> Result<Members> {
    for &[first, last, stride] in ranges {
        let leads_there = stride != 0 && (first == last || (first < last) == (stride > 0));
        require!(leads_there, ARG, "a stride of {stride} does not lead from rank {first} to {last}");
    }
    let ranks = |&[first, last, stride]: &[i32; 3]| {
        (0..=first.abs_diff(last) / stride.unsigned_abs())
            .map(move |step| first.wrapping_add(stride.wrapping_mul(step as i32)))
    };
    chosen(group, ranges.iter().flat_map(ranks))
}

pub fn group_range_incl(_: &Library, group: Group, Size(count): Size, ranges: Array<[i32; 3]>) -> Result<Members> {
    in_ranges(&group, ranges.read(count)?)
}

pub fn group_range_excl(_: &Library, group: Group, Size(count): Size, ranges: Array<[i32; 3]>) -> Result<Members> {
    Ok(group.difference(&in_ranges(&group, ranges.read(count)?)?))
}

pub fn group_translate_ranks(
    _: &Library,
    from: Group,
    Size(count): Size,
    ranks: Array<i32>,
    to: Group,
    mut translated: Array<i32>,
) -> Result<()> {
    let translate = |&rank: &i32| match rank {
        standard::PROC_NULL => Ok(rank),
        _ => Ok(to.rank_of(member(&from, rank)?).map_or(UNDEFINED, |rank| rank as i32)),
    };
    translated.fill(count, ranks.read(count)?.iter().map(translate).collect::<Result<Vec<_>>>()?)
}

pub fn group_free(library: &Library, group: &mut Handle) -> Result<()> {
    library.groups.free(group, standard::GROUP_NULL)
}
