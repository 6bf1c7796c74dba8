//! A Rust program and a C library that uses MPI, in one process on one engine.
//!
//! ```sh
//! tresse cc -shared -fPIC solver.c -o libsolver.so      # or any other MPI's mpicc
//! tresse run -n 2 coupled ./libsolver.so
//! ```

use tresse::{Channel, Handlers, Procedure, Remote, Service};

const RANK: Procedure<(), usize> = Procedure::new("rank");

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let path = std::env::args_os().nth(1).ok_or("give the path of the library that solver.c makes")?;
    let world = tresse::init()?;
    let (rank, next) = (world.rank(), (world.rank() + 1) % world.size());
    // Between hosts, these messages go before the solver's.
    let steering = Channel::open(&world, &Service { priority: 1, ..Service::default() })?;
    let remote = Remote::start(&world, Handlers::new().with(RANK, move |_, ()| rank))?;
    steering.begin_packing(next)?.safer(&[2.0]).end()?;

    let (mut message, mut weight) = (steering.begin_unpacking(None)?, [0.0]);
    message.express(&mut weight).and_then(|()| message.end())?;
    // SAFETY: the library is the one beside this file, whose function has this type.
    let (total, _library) = unsafe {
        let library = libloading::Library::new(path)?;
        (library.get::<extern "C" fn(f64) -> f64>(b"solve")?(weight[0]), library)
    };
    assert_eq!(remote.call(next, RANK, &())?, next);

    let has_second_engine = std::fs::read_to_string("/proc/self/maps")?.contains("libtresse.so");
    if rank == 0 {
        println!("the solver found {total} on {} engine", if has_second_engine { "another" } else { "this program's" });
    }
    Ok(remote.finish()?)
}
