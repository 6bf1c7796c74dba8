// A C++ program with a profiler of its own.
#undef _GNU_SOURCE
#include "check.h"
#include <vector>

static int calls;

extern "C" int MPI_Allgather(const void *out, int count, MPI_Datatype type, void *in, int each, MPI_Datatype as, MPI_Comm comm) {
    calls++;
    return PMPI_Allgather(out, count, type, in, each, as, comm);
}

int main() {
    start();
    MPI_Comm copy;
    MPI_Comm_dup(WORLD, &copy);
    std::vector<int> ranks(size);
    MPI_Allgather(&rank, 1, MPI_INT, ranks.data(), 1, MPI_INT, copy);
    CHECK(calls == 1 && ranks.back() == size - 1);
    return finish();
}
