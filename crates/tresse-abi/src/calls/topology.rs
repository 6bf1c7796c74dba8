//! Cartesian grids and graphs.

use super::communicator::adopt;
use crate::prelude::*;
use tresse_mpi::{Cartesian, DistributedGraph, Edge, Graph, Topology};

pub(super) fn of(comm: &Comm) -> Result<&Topology> {
    comm.topology().ok_or_else(|| error!(TOPOLOGY, "the communicator has no topology"))
}

macro_rules! of_kind {
    ($comm:expr, $kind:ident, $words:literal) => {
        match of(&$comm)? {
            Topology::$kind(topology) => topology,
            _ => return Err(error!(TOPOLOGY, "the communicator's topology is not {}", $words)),
        }
    };
}

fn rank_or_null(rank: Option<u32>) -> i32 {
    rank.map_or(standard::PROC_NULL, |rank| rank as i32)
}

/// Ranks keep their order, so those that fit keep their numbers.
fn mapped(comm: &Comm, size: usize) -> Result<i32> {
    let ranks = comm.size();
    require!(size <= ranks, ARG, "the topology has {size} ranks, but the communicator only {ranks}");
    Ok(if (comm.rank() as usize) < size { comm.rank() as i32 } else { UNDEFINED })
}

pub fn topo_test(_: &Library, comm: Comm) -> Result<i32> {
    Ok(match comm.topology() {
        Some(Topology::Cartesian(_)) => standard::CART,
        Some(Topology::Graph(_)) => standard::GRAPH,
        Some(Topology::Distributed(_)) => standard::DIST_GRAPH,
        None => UNDEFINED,
    })
}

pub fn dims_create(_: &Library, ranks: i32, dimensions: i32, mut sizes: Array<i32>) -> Result<()> {
    require!(ranks > 0, ARG, "nnodes is {ranks}, but must be positive");
    require!(dimensions >= 0, DIMS, "ndims is {dimensions}, but cannot be negative");
    let given = sizes
        .read(dimensions as usize)?
        .iter()
        .map(|&size| u32::try_from(size).map_err(|_| error!(DIMS, "a dimension is {size}")));
    let mut balanced: Vec<u32> = given.collect::<Result<_>>()?;
    tresse_mpi::balanced_dimensions(ranks as u32, &mut balanced)?;
    sizes.fill(balanced.len(), balanced.iter().map(|size| *size as i32))
}

fn grid(dimensions: i32, sizes: Array<i32>, wraps: Array<i32>) -> Result<Cartesian> {
    require!(dimensions >= 0, DIMS, "ndims is {dimensions}, but cannot be negative");
    let dimension = |(&size, &wraps): (&i32, &i32)| {
        require!(size > 0, DIMS, "a dimension is {size}, but must be positive");
        Ok((size as u32, wraps != 0))
    };
    sizes
        .read(dimensions as usize)?
        .iter()
        .zip(wraps.read(dimensions as usize)?)
        .map(dimension)
        .collect::<Result<_>>()
        .map(Cartesian)
}

pub fn cart_create(
    library: &Library,
    comm: Comm,
    dimensions: i32,
    sizes: Array<i32>,
    wraps: Array<i32>,
    _reorder: bool,
) -> Result<Handle> {
    comm.require_intra()?;
    let grid = grid(dimensions, sizes, wraps)?;
    adopt(library, &comm, comm.with_topology(grid.size(), Topology::Cartesian(grid))?)
}

pub fn cart_map(_: &Library, comm: Comm, dimensions: i32, sizes: Array<i32>, wraps: Array<i32>) -> Result<i32> {
    mapped(&comm, grid(dimensions, sizes, wraps)?.size())
}

pub fn cartdim_get(_: &Library, comm: Comm) -> Result<usize> {
    Ok(of_kind!(comm, Cartesian, "Cartesian").0.len())
}

pub fn cart_get(
    library: &Library,
    comm: Comm,
    Size(room): Size,
    mut sizes: Array<i32>,
    mut wraps: Array<i32>,
    coordinates: Array<i32>,
) -> Result<()> {
    let grid = of_kind!(comm, Cartesian, "Cartesian");
    sizes.fill(room, grid.0.iter().map(|(size, _)| *size as i32))?;
    wraps.fill(room, grid.0.iter().map(|(_, wraps)| (*wraps).into()))?;
    let rank = comm.rank() as i32;
    cart_coords(library, comm, rank, Size(room), coordinates)
}

pub fn cart_coords(_: &Library, comm: Comm, rank: i32, Size(room): Size, mut coordinates: Array<i32>) -> Result<()> {
    let grid = of_kind!(comm, Cartesian, "Cartesian");
    coordinates.fill(room, grid.coordinates(comm.target(rank, "rank")?).into_iter().map(|at| at as i32))
}

pub fn cart_rank(_: &Library, comm: Comm, coordinates: Integers) -> Result<u32> {
    let grid = of_kind!(comm, Cartesian, "Cartesian");
    let coordinates = coordinates.read(grid.0.len())?.values;
    grid.rank(&coordinates).ok_or_else(|| error!(ARG, "the coordinates {coordinates:?} are off the grid"))
}

pub fn cart_shift(_: &Library, comm: Comm, direction: i32, by: i64) -> Result<(i32, i32)> {
    let grid = of_kind!(comm, Cartesian, "Cartesian");
    let dimensions = grid.0.len();
    require!(
        (direction as usize) < dimensions,
        DIMS,
        "direction is {direction}, but the grid has {dimensions} dimensions"
    );
    Ok([-by, by].map(|by| rank_or_null(grid.shifted(comm.rank(), direction as usize, by))).into())
}

pub fn cart_sub(library: &Library, comm: Comm, keep: Array<i32>) -> Result<Handle> {
    let grid = of_kind!(comm, Cartesian, "Cartesian");
    let keep: Vec<bool> = keep.read(grid.0.len())?.iter().map(|keep| *keep != 0).collect();
    let (part, color) = grid.slice(comm.rank(), &keep);
    adopt(library, &comm, comm.split(Some(color), 0, Some(Topology::Cartesian(part)))?)
}

pub fn graph_create(
    library: &Library,
    comm: Comm,
    Size(nodes): Size,
    ends: Array<i32>,
    edges: Array<i32>,
    _reorder: bool,
) -> Result<Handle> {
    comm.require_intra()?;
    let (mut neighbors, mut start) = (Vec::new(), 0);
    for &end in ends.read(nodes)? {
        require!(end >= start, ARG, "index falls from {start} to {end}");
        let node = |&node: &i32| {
            u32::try_from(node)
                .ok()
                .filter(|node| (*node as usize) < nodes)
                .ok_or_else(|| error!(ARG, "an edge leads to node {node} of {nodes}"))
        };
        neighbors.push(edges.read(end as usize)?[start as usize..].iter().map(node).collect::<Result<_>>()?);
        start = end;
    }
    adopt(library, &comm, comm.with_topology(nodes, Topology::Graph(Graph(neighbors)))?)
}

pub fn graph_map(_: &Library, comm: Comm, Size(nodes): Size, _ends: Array<i32>, _edges: Array<i32>) -> Result<i32> {
    mapped(&comm, nodes)
}

pub fn graphdims_get(_: &Library, comm: Comm) -> Result<(usize, usize)> {
    let Graph(neighbors) = of_kind!(comm, Graph, "a graph");
    Ok((neighbors.len(), neighbors.iter().map(Vec::len).sum()))
}

pub fn graph_get(
    _: &Library,
    comm: Comm,
    Size(nodes): Size,
    Size(room): Size,
    mut ends: Array<i32>,
    mut edges: Array<i32>,
) -> Result<()> {
    let Graph(neighbors) = of_kind!(comm, Graph, "a graph");
    let mut end = 0;
    ends.fill(nodes, neighbors.iter().map(|list| (end += list.len() as i32, end).1))?;
    edges.fill(room, neighbors.iter().flatten().map(|node| *node as i32))
}

pub fn graph_neighbors_count(_: &Library, comm: Comm, rank: i32) -> Result<usize> {
    Ok(of_kind!(comm, Graph, "a graph").0[comm.target(rank, "rank")? as usize].len())
}

pub fn graph_neighbors(_: &Library, comm: Comm, rank: i32, Size(room): Size, mut neighbors: Array<i32>) -> Result<()> {
    neighbors.fill(
        room,
        of_kind!(comm, Graph, "a graph").0[comm.target(rank, "rank")? as usize].iter().map(|node| *node as i32),
    )
}

fn is_weighted(weights: &Array<i32>) -> bool {
    !weights.is_at(standard::UNWEIGHTED)
}

fn read_weights(weights: &Array<i32>, count: usize) -> Result<Vec<i32>> {
    require!(
        count == 0 || !weights.is_at(standard::WEIGHTS_EMPTY),
        ARG,
        "the weights of {count} edges are MPI_WEIGHTS_EMPTY"
    );
    Ok(if is_weighted(weights) { weights.read(count)?.to_vec() } else { vec![1; count] })
}

fn with_graph(library: &Library, comm: &Comm, graph: DistributedGraph) -> Result<Handle> {
    adopt(library, comm, comm.with_topology(comm.size(), Topology::Distributed(graph))?)
}

pub fn dist_graph_create_adjacent(
    library: &Library,
    comm: Comm,
    Size(incoming): Size,
    sources: Array<i32>,
    source_weights: Array<i32>,
    Size(outgoing): Size,
    destinations: Array<i32>,
    weights: Array<i32>,
    _: Option<Info>,
    _reorder: bool,
) -> Result<Handle> {
    comm.require_intra()?;
    let edges = |ranks: &Array<i32>, weights: &Array<i32>, count: usize| -> Result<Vec<Edge>> {
        let edge = |(&rank, weight)| {
            Ok(Edge {
                rank: (rank != standard::PROC_NULL).then(|| comm.target(rank, "a neighbour")).transpose()?,
                weight,
            })
        };
        ranks.read(count)?.iter().zip(read_weights(weights, count)?).map(edge).collect()
    };
    let (sources, destinations) =
        (edges(&sources, &source_weights, incoming)?, edges(&destinations, &weights, outgoing)?);
    with_graph(
        library,
        &comm,
        DistributedGraph { sources, destinations, weighted: is_weighted(&source_weights) && is_weighted(&weights) },
    )
}

pub fn dist_graph_create(
    library: &Library,
    comm: Comm,
    Size(count): Size,
    sources: Array<i32>,
    degrees: Integers,
    destinations: Array<i32>,
    weights: Array<i32>,
    _: Option<Info>,
    _reorder: bool,
) -> Result<Handle> {
    comm.require_intra()?;
    let (degrees, mut starts) = (degrees.read(count)?, Vec::new());
    for (index, source) in sources.read(count)?.iter().enumerate() {
        starts.extend(std::iter::repeat_n(comm.target(*source, "a source")?, degrees.count(index)?));
    }
    let edges = starts.iter().zip(destinations.read(starts.len())?).zip(read_weights(&weights, starts.len())?);
    let edges: Vec<_> = edges
        .map(|((from, to), weight)| Ok((*from, comm.target(*to, "a destination")?, weight)))
        .collect::<Result<_>>()?;
    with_graph(library, &comm, comm.distribute_edges(&edges, is_weighted(&weights))?)
}

pub fn dist_graph_neighbors_count(_: &Library, comm: Comm) -> Result<(usize, usize, bool)> {
    let graph = of_kind!(comm, Distributed, "a distributed graph");
    Ok((graph.sources.len(), graph.destinations.len(), graph.weighted))
}

pub fn dist_graph_neighbors(
    _: &Library,
    comm: Comm,
    incoming: Size,
    sources: Array<i32>,
    source_weights: Array<i32>,
    outgoing: Size,
    destinations: Array<i32>,
    weights: Array<i32>,
) -> Result<()> {
    let graph = of_kind!(comm, Distributed, "a distributed graph");
    for (edges, Size(room), mut ranks, mut weights) in
        [(&graph.sources, incoming, sources, source_weights), (&graph.destinations, outgoing, destinations, weights)]
    {
        ranks.fill(room, edges.iter().map(|edge| rank_or_null(edge.rank)))?;
        if graph.weighted && is_weighted(&weights) && !weights.is_at(standard::WEIGHTS_EMPTY) {
            weights.fill(room, edges.iter().map(|edge| edge.weight))?;
        }
    }
    Ok(())
}
