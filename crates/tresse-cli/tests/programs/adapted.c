/* One of each thing that the adapter must translate, on two ranks. */
#include "check.h"
#include <malloc.h>

static int handled, freed, deleted;

static void note(MPI_Comm *comm, int *code, ...) { MPI_Error_class(*comm == WORLD ? *code : 0, &handled); }
static int count_free(void *state) { return freed += state == &freed, MPI_SUCCESS; }
static int ignore_cancel(void *state, int complete) { return state && complete ? MPI_SUCCESS : MPI_ERR_OTHER; }
static int count_deletion(MPI_Win window, int key, void *value, void *state) { return deleted += window != MPI_WIN_NULL && key && value == state, MPI_SUCCESS; }

static int describe(void *state, MPI_Status *status) {
    status->MPI_SOURCE = MPI_PROC_NULL, status->MPI_TAG = state == &freed;
    MPI_Status_set_cancelled(status, 0);
    return MPI_Status_set_elements(status, MPI_INT, 3);
}

static void subtract(void *first, void *second, int *length, MPI_Datatype *type) {
    CHECK(*type == MPI_INT && *length == 1);
    *(int *)second = *(int *)first - *(int *)second;
}

static void messages_and_callbacks(void) {
    int word = rank + 5, got[2], count, flag, *value, ones[] = {1, 1}, none[] = {0, 0}, places[] = {0, 4};
    MPI_Request requests[3] = {MPI_REQUEST_NULL};
    MPI_Status statuses[3];
    MPI_Errhandler handler;
    MPI_Op op;
    MPI_Irecv(got, 2, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &requests[1]);
    MPI_Grequest_start(describe, count_free, ignore_cancel, &freed, &requests[2]);
    MPI_Grequest_complete(requests[2]);
    MPI_Send(&word, 1, MPI_INT, 1 - rank, 9, WORLD);
    MPI_Waitall(3, requests, statuses);
    MPI_Get_count(&statuses[1], MPI_INT, &count);
    CHECK(count == 1 && statuses[1].MPI_SOURCE == 1 - rank && statuses[1].MPI_TAG == 9 && requests[1] == MPI_REQUEST_NULL);
    MPI_Get_count(&statuses[2], MPI_INT, &count);
    CHECK(count == 3 && statuses[2].MPI_SOURCE == MPI_PROC_NULL && freed == 1);

    MPI_Datatype types[] = {MPI_INT, MPI_INT};
    MPI_Ialltoallw(&word, ones, none, types, got, ones, places, types, WORLD, requests);
    MPI_Wait(requests, MPI_STATUS_IGNORE);
    MPI_Op_create(subtract, 0, &op);
    MPI_Allreduce(MPI_IN_PLACE, &word, 1, MPI_INT, op, WORLD);
    CHECK(got[0] == 5 && got[1] == 6 && word == -1);

    MPI_Comm_get_attr(WORLD, MPI_TAG_UB, &value, &flag);
    CHECK(flag && *value >= 32767);
    MPI_Comm_create_errhandler(note, &handler);
    MPI_Comm_set_errhandler(WORLD, handler);
    MPI_Bcast(&word, 1, MPI_INT, 9, WORLD);
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    MPI_Error_class(MPI_Bcast(&word, 1, MPI_INT, 9, WORLD), &count);
    CHECK(handled == MPI_ERR_ROOT && count == MPI_ERR_ROOT);
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_ARE_FATAL);
}

static void files_and_windows(void) {
    int word = rank + 5, both[2], mode, key, flag, *flavor, *base;
    MPI_File file;
    MPI_Win window;
    MPI_Error_class(MPI_File_open(WORLD, "absent", MPI_MODE_RDONLY, MPI_INFO_NULL, &file), &mode);
    CHECK(mode == MPI_ERR_NO_SUCH_FILE);
    CHECK(!MPI_File_open(WORLD, "data", MPI_MODE_CREATE | MPI_MODE_RDWR, MPI_INFO_NULL, &file));
    MPI_File_set_view(file, 0, MPI_INT, MPI_INT, "native", MPI_INFO_NULL);
    MPI_File_write_at_all(file, rank, &word, 1, MPI_INT, MPI_STATUS_IGNORE);
    MPI_File_sync(file), MPI_Barrier(WORLD), MPI_File_sync(file);
    MPI_File_seek(file, -2, MPI_SEEK_END);
    MPI_File_read(file, both, 2, MPI_INT, MPI_STATUS_IGNORE);
    MPI_File_get_amode(file, &mode);
    MPI_File_close(&file);
    CHECK(both[0] == 5 && both[1] == 6 && mode == (MPI_MODE_CREATE | MPI_MODE_RDWR) && file == MPI_FILE_NULL);

    MPI_Win_allocate(4096, sizeof word, MPI_INFO_NULL, WORLD, &base, &window);
    MPI_Win_create_keyval(MPI_WIN_NULL_COPY_FN, count_deletion, &key, &word);
    MPI_Win_set_attr(window, key, &word);
    MPI_Win_get_attr(window, MPI_WIN_CREATE_FLAVOR, &flavor, &flag);
    MPI_Win_fence(MPI_MODE_NOPRECEDE, window);
    MPI_Put(&word, 1, MPI_INT, 1 - rank, 0, 1, MPI_INT, window);
    MPI_Win_fence(MPI_MODE_NOSUCCEED, window);
    CHECK(flag && *flavor == MPI_WIN_FLAVOR_ALLOCATE && *base == 6 - rank);
    MPI_Win_free(&window);
    CHECK(deleted == 1);
}

/* Each target has variables of its own, so only what all have in common is known. Open MPI's are bound to communicators. */
static void tool_interface(void) {
    int provided, total, verbosity, binding, scope, class, flag, count, read = 0, none = 0;
    MPI_Comm comm = WORLD;
    MPI_Datatype type;
    MPI_T_enum names;
    CHECK(!MPI_T_init_thread(MPI_THREAD_SINGLE, &provided) && !MPI_T_cvar_get_num(&total));
    for (int i = 0; i < total; i++) {
        MPI_T_cvar_handle handle;
        if (MPI_T_cvar_get_info(i, NULL, &none, &verbosity, &type, &names, NULL, &(int){0}, &binding, &scope)) continue;
        CHECK(verbosity >= MPI_T_VERBOSITY_USER_BASIC && verbosity <= MPI_T_VERBOSITY_MPIDEV_ALL);
        CHECK(scope >= MPI_T_SCOPE_CONSTANT && scope <= MPI_T_SCOPE_ALL_EQ);
        if (type != MPI_INT || binding != MPI_T_BIND_NO_OBJECT || read > 20) continue;
        CHECK(!MPI_T_cvar_handle_alloc(i, NULL, &handle, &count));
        int values[count + 1];
        read += !MPI_T_cvar_read(handle, values);
        CHECK(!MPI_T_cvar_handle_free(&handle) && handle == MPI_T_CVAR_HANDLE_NULL);
    }
    CHECK(read > 0 && MPI_T_cvar_get_index("no such variable", &count) == MPI_T_ERR_INVALID_NAME);

    MPI_T_pvar_session session;
    MPI_T_pvar_handle handle;
    CHECK(!MPI_T_pvar_session_create(&session));
    if (!MPI_T_pvar_get_index("pml_ob1_unexpected_msgq_length", MPI_T_PVAR_CLASS_SIZE, &total)) {
        CHECK(!MPI_T_pvar_get_info(total, NULL, &(int){0}, &verbosity, &class, &type, &names, NULL, &(int){0}, &binding, &flag, &flag, &flag));
        CHECK(class == MPI_T_PVAR_CLASS_SIZE && binding == MPI_T_BIND_MPI_COMM && type == MPI_UNSIGNED);
        CHECK(!MPI_T_pvar_handle_alloc(session, total, &comm, &handle, &count) && count == size);
        CHECK(!MPI_T_pvar_handle_free(session, &handle) && handle == MPI_T_PVAR_HANDLE_NULL);
    }
    /* MPICH's library of the standard ABI crashes on this, also with no adapter. */
    if (!strstr(getenv("TRESSE_TARGET") ?: "", "libmpi_abi")) CHECK(!MPI_T_pvar_start(session, MPI_T_PVAR_ALL_HANDLES));
    CHECK(!MPI_T_pvar_session_free(&session));
}

static void a_million_handles_leak_nothing(void) {
    size_t before = 0;
    for (int i = 0; i < 500000; i++) {
        MPI_Datatype type;
        MPI_Request request;
        if (i == 1000) before = mallinfo2().uordblks + mallinfo2().hblkhd;
        MPI_Type_contiguous(2, MPI_INT, &type);
        MPI_Recv_init(NULL, 0, MPI_INT, 0, 0, WORLD, &request);
        MPI_Request_free(&request);
        MPI_Type_free(&type);
    }
    CHECK(mallinfo2().uordblks + mallinfo2().hblkhd < before + 100000);
}

int main(void) {
    start();
    CHECK(size == 2);
    messages_and_callbacks();
    tool_interface();
    files_and_windows();
    a_million_handles_leak_nothing();
    return finish();
}
