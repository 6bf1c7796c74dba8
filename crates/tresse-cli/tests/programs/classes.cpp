// The C++ classes of MPI 2, with each kind of callback.
#undef _GNU_SOURCE
#include "check.h"

static void add(const void *in, void *inout, int count, const MPI::Datatype &type) {
    CHECK(type.Get_size() == sizeof(int));
    for (int i = 0; i < count; i++) ((int *)inout)[i] += ((const int *)in)[i];
}

static void append(const void *in, void *inout, int, const MPI::Datatype &) {
    int place = 10;
    while (place <= *(int *)inout) place *= 10;
    *(int *)inout += *(const int *)in * place;
}

static void operations() {
    MPI::Op sum, digits;
    sum.Init(add, true);
    digits.Init(append, false);
    int mine = rank + 1, result;
    MPI::COMM_WORLD.Allreduce(&mine, &result, 1, MPI::INT, sum);
    CHECK(result == size * (size + 1) / 2);
    MPI::COMM_WORLD.Allreduce(&mine, &result, 1, MPI::INT, digits);
    CHECK(result == (size == 1 ? 1 : size == 2 ? 12 : 123));
    sum.Free();
    digits.Free();
    CHECK(sum == MPI::OP_NULL);
}

static MPI_Comm expected;
static int copies, deletions, errors;

static int copy(const MPI::Comm &comm, int, void *state, void *value, void *copied, bool &flag) {
    CHECK(MPI_Comm(comm) == expected && comm.Get_size() == size && state == &copies);
    CHECK(dynamic_cast<const MPI::Cartcomm *>(&comm));
    *(void **)copied = value;
    flag = true;
    copies++;
    return MPI::SUCCESS;
}

static int forget(MPI::Comm &, int, void *value, void *) {
    ++*(int *)value;
    return MPI::SUCCESS;
}

static int copy_type(const MPI::Datatype &, int, void *, const void *, void *, bool &flag) {
    flag = false;
    return MPI::SUCCESS;
}

static int forget_type(MPI::Datatype &type, int, void *value, void *) {
    *(int *)value += type.Get_size();
    return MPI::SUCCESS;
}

static void attributes() {
    const bool wraps = true;
    MPI::Cartcomm ring = MPI::COMM_WORLD.Create_cart(1, &size, &wraps, false);
    int key = MPI::Comm::Create_keyval(copy, forget, &copies);
    ring.Set_attr(key, &deletions);
    expected = ring;
    ring.Dup().Free();
    ring.Free();
    CHECK(copies == 1 && deletions == 2);
    MPI::Datatype pair = MPI::INT.Create_contiguous(2);
    pair.Set_attr(MPI::Datatype::Create_keyval((MPI::Datatype::Copy_attr_function *)copy_type, forget_type, NULL), &deletions);
    pair.Dup().Free();
    pair.Free();
    CHECK(deletions == 10);
}

static void on_comm(MPI::Comm &comm, int *code, ...) { errors += MPI_Comm(comm) == expected && MPI::Get_error_class(*code) == MPI::ERR_RANK; }
static void on_window(MPI::Win &window, int *, ...) { errors += window.Get_group().Get_size() == size; }

static void handlers() {
    MPI::Intracomm comm = MPI::COMM_WORLD.Dup();
    MPI::Errhandler handler = MPI::Comm::Create_errhandler(on_comm);
    comm.Set_errhandler(handler);
    CHECK(comm.Get_errhandler() == handler);
    expected = comm;
    comm.Call_errhandler(MPI::ERR_RANK);
    comm.Send(&rank, 1, MPI::INT, size, 0);
    comm.Call_errhandler(MPI::ERR_RANK);
    CHECK(errors == 3);
    MPI::Win window = MPI::Win::Create(&copies, sizeof copies, 1, MPI::INFO_NULL, comm);
    window.Set_errhandler(MPI::Win::Create_errhandler(on_window));
    window.Call_errhandler(MPI::ERR_OTHER);
    window.Free();
    CHECK(errors == 4);

    comm.Set_errhandler(MPI::ERRORS_THROW_EXCEPTIONS);
    handler = comm.Get_errhandler();
    CHECK(handler == MPI::ERRORS_THROW_EXCEPTIONS);
    handler.Free();
    try {
        comm.Send(&rank, 1, MPI::INT, size, 0);
    } catch (MPI::Exception &exception) {
        errors += exception.Get_error_class() == MPI::ERR_RANK;
    }
#if defined OPEN_MPI && !OMPI_HAVE_CXX_EXCEPTION_SUPPORT
    errors += MPI::mpi_errno == MPI::ERR_RANK;
#endif
    CHECK(errors == 5);
    comm.Barrier();
    comm.Free();
}

int main() {
    MPI::Init();
    rank = MPI::COMM_WORLD.Get_rank(), size = MPI::COMM_WORLD.Get_size();
    int got = -1;
    MPI::Status status;
    MPI::Request request = MPI::COMM_WORLD.Irecv(&got, 1, MPI::INT, MPI::ANY_SOURCE, MPI::ANY_TAG);
    MPI::COMM_WORLD.Send(&rank, 1, MPI::INT, (rank + 1) % size, 7);
    request.Wait(status);
    CHECK(got == (rank + size - 1) % size && status.Get_source() == got && status.Get_count(MPI::INT) == 1);
    operations();
    attributes();
    handlers();
    return finish();
}
