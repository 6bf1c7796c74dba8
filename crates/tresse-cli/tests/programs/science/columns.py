"""Each rank writes its columns of two HDF5 datasets, and the first prints a weighted sum of each."""

import h5py
import numpy
from mpi4py import MPI

world = MPI.COMM_WORLD
mine = numpy.arange(300 * 50).reshape(300, 50) * (world.rank + 1)
with h5py.File("columns.h5", "w", driver="mpio", comm=world) as file:
    together = file.create_dataset("together", (300, 50 * world.size), "f8", chunks=(64, 32))
    with together.collective:
        together[:, world.rank :: world.size] = mine
    file.create_dataset("apart", together.shape, "i4")[:, 50 * world.rank : 50 * (world.rank + 1)] = mine
with h5py.File("columns.h5", "r", driver="mpio", comm=world) as file:
    sums = [(file[name][:] * numpy.arange(50 * world.size)).sum() for name in ("together", "apart")]
if world.rank == 0:
    print("result", *sums)
