//! The time of 8 bytes one way between two ranks, in microseconds. `bench/rust` sets it beside C and the `mpi` crate.
#![forbid(unsafe_code)]

const ROUNDS: u64 = 500_000;

fn main() -> tresse::Result<()> {
    let world = tresse::init()?;
    let (other, mut ball, start) = (1 - world.rank().min(1), [0_u64], std::time::Instant::now());
    for _ in 0..ROUNDS {
        if other == 1 {
            world.send(&ball, other, 0)?;
            world.receive(&mut ball, other, 0)?;
        } else {
            world.receive(&mut ball, other, 0)?;
            world.send(&[ball[0] + 1], other, 0)?;
        }
    }
    if other == 1 {
        assert_eq!(ball[0], ROUNDS);
        println!("{:.4}", start.elapsed().as_secs_f64() * 1e6 / (2 * ROUNDS) as f64);
    }
    Ok(())
}
