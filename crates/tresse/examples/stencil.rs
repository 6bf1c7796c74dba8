//! Heat spreads round a ring of cells. Each rank computes its inner cells while its edges travel, as futures.
#![forbid(unsafe_code)]

use tresse::{Communicator, Operator, Result};

const CELLS_EACH: usize = 1000;
const STEPS: usize = 200;

fn blend(around: &[f64]) -> f64 {
    0.25 * around[0] + 0.5 * around[1] + 0.25 * around[2]
}

async fn step(world: &Communicator, cells: &[f64]) -> Result<Vec<f64>> {
    let (left, right) = ((world.rank() + world.size() - 1) % world.size(), (world.rank() + 1) % world.size());
    let (from_left, from_right) = (world.start_receive(vec![0.0], left, 0)?, world.start_receive(vec![0.0], right, 1)?);
    let (to_right, to_left) =
        (world.start_send(vec![cells[CELLS_EACH - 1]], right, 0)?, world.start_send(vec![cells[0]], left, 1)?);

    let inner: Vec<f64> = cells.windows(3).map(blend).collect();
    let first = blend(&[from_left.await?.0[0], cells[0], cells[1]]);
    let last = blend(&[cells[CELLS_EACH - 2], cells[CELLS_EACH - 1], from_right.await?.0[0]]);
    to_right.await.and(to_left.await)?;
    Ok([&[first], &inner[..], &[last]].concat())
}

fn main() -> Result<()> {
    let world = tresse::init()?;
    let start = |cell: usize| (cell % 997) as f64;
    let mut cells: Vec<f64> = (0..CELLS_EACH).map(|cell| start(world.rank() * CELLS_EACH + cell)).collect();
    for _ in 0..STEPS {
        cells = futures_executor::block_on(step(&world, &cells))?;
    }
    let mut heat = [cells.iter().sum::<f64>()];
    world.all_reduce(&mut heat, Operator::Sum)?;

    if let Some(all) = world.gather(&cells, 0)? {
        let mut alone: Vec<f64> = (0..all.len()).map(start).collect();
        for _ in 0..STEPS {
            alone = [&alone[all.len() - 1..], &alone, &alone[..1]].concat().windows(3).map(blend).collect();
        }
        assert_eq!(all, alone);
        println!("{} cells hold {:.0} of heat, as they do when computed alone", all.len(), heat[0]);
    }
    Ok(())
}
