"""Prints the library's name, then what mpi4py's messages and collectives give, which is the same on any MPI."""

import numpy as np
from mpi4py import MPI

world = MPI.COMM_WORLD
rank, size = world.rank, world.size
after, before = (rank + 1) % size, (rank - 1) % size
results = [world.sendrecv({"from": rank}, after, source=before)]

request = world.isend(list(range(50_000 + rank)), after, tag=3)
results.append(len(world.mprobe(tag=3).recv()))
request.wait()

for dtype in (np.int8, np.int64, np.float32, np.complex128):
    mine = (np.arange(size * 20_000) % 5 + rank).astype(dtype)
    got = np.empty_like(mine)
    world.Sendrecv(mine, after, recvbuf=got, source=before)
    results.append(got.sum())
    for collective in (world.Allreduce, world.Alltoall, world.Scan):
        collective(mine, got)
        results.append(got[::7].sum())
    world.Ibcast(mine, root=size - 1).Wait()
    results.append(mine.sum())

results += [world.allreduce([rank]), world.alltoall(range(size)), world.scatter(range(size)), world.bcast(rank)]
results.append(world.Split(rank % 2).allgather(rank))
everyone = world.gather(results)
if rank == 0:
    print(MPI.Get_library_version().split()[0], *everyone, sep="\n")
