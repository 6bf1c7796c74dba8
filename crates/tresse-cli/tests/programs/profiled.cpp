// A C++ program with a profiler of its own, and an error handler that throws.
#undef _GNU_SOURCE
#include "check.h"
#include <vector>

static int calls;

extern "C" int MPI_Allgather(const void *out, int count, MPI_Datatype type, void *in, int each, MPI_Datatype as, MPI_Comm comm) {
    calls++;
    return PMPI_Allgather(out, count, type, in, each, as, comm);
}

static void throw_code(MPI_Comm *, int *code, ...) { throw *code; }

int main() {
    start();
    MPI_Comm copy;
    MPI_Comm_dup(WORLD, &copy);
    std::vector<int> ranks(size);
    MPI_Allgather(&rank, 1, MPI_INT, ranks.data(), 1, MPI_INT, copy);
    CHECK(calls == 1 && ranks.back() == size - 1);

    MPI_Errhandler handler;
    MPI_Comm_create_errhandler(throw_code, &handler);
    MPI_Comm_set_errhandler(copy, handler);
    for (int is_raised = 0; is_raised < 2; is_raised++) {
        try {
            is_raised ? MPI_Comm_call_errhandler(copy, MPI_ERR_RANK) : MPI_Send(&rank, 1, MPI_INT, size, 0, copy);
        } catch (int code) {
            calls += code == MPI_ERR_RANK;
        }
        MPI_Barrier(copy);
    }
    CHECK(calls == 3);
    return finish();
}
