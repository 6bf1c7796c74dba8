/* Sessions, spawning, ports and names, partitioned messages, and the tool interface. */
#include "check.h"

static int sum_over(MPI_Comm comm) {
    int one = 1, sum = 0;
    MPI_Allreduce(&one, &sum, 1, MPI_INT, MPI_SUM, comm);
    return sum;
}

static void session(void) {
    MPI_Session session;
    MPI_Group group;
    MPI_Comm comm;
    int count;
    MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &session);
    MPI_Group_from_session_pset(session, "mpi://WORLD", &group);
    MPI_Comm_create_from_group(group, "all", MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &comm);
    MPI_Group_size(group, &count);
    CHECK(sum_over(comm) == count);
    MPI_Comm_free(&comm), MPI_Group_free(&group), MPI_Session_finalize(&session);
}

/* Both sides of a spawn merge, and then meet again at a published port. */
static void family(MPI_Comm others, int is_child) {
    char port[MPI_MAX_PORT_NAME] = "";
    int count;
    MPI_Comm merged, again;
    MPI_Comm_remote_size(others, &count);
    MPI_Intercomm_merge(others, is_child, &merged);
    if (rank == 0 && is_child) MPI_Open_port(MPI_INFO_NULL, port), MPI_Publish_name("meeting", MPI_INFO_NULL, port);
    CHECK(sum_over(merged) == size + count);
    if (rank == 0 && !is_child) MPI_Lookup_name("meeting", MPI_INFO_NULL, port);
    (is_child ? MPI_Comm_accept : MPI_Comm_connect)(port, MPI_INFO_NULL, 0, WORLD, &again);
    CHECK(sum_over(again) == count);
    MPI_Comm_disconnect(&again), MPI_Comm_free(&merged), MPI_Comm_disconnect(&others);
}

static void partitions(void) {
    int out[4] = {0}, in[6], count;
    MPI_Request requests[2];
    MPI_Status statuses[2];
    MPI_Psend_init(out, 4, 1, MPI_INT, (rank + 1) % size, 5, WORLD, MPI_INFO_NULL, requests);
    MPI_Precv_init(in, 2, 3, MPI_INT, (rank + size - 1) % size, 5, WORLD, MPI_INFO_NULL, requests + 1);
    for (int turn = 0; turn < 2; turn++) {
        MPI_Startall(2, requests);
        for (int i = 3; i >= 0; i--) out[i] = turn + i, MPI_Pready(i, requests[0]);
        MPI_Waitall(2, requests, statuses);
        MPI_Get_count(statuses + 1, MPI_INT, &count);
        CHECK(!memcmp(in, out, sizeof out) && statuses[1].MPI_TAG == 5 && count == 4);
    }
    MPI_Request_free(requests), MPI_Request_free(requests + 1);
}

static void tools(void) {
    int provided, index, count;
    unsigned long long packets;
    char strategy[32];
    MPI_T_cvar_handle setting;
    MPI_T_pvar_session counters;
    MPI_T_pvar_handle counter;
    MPI_T_init_thread(MPI_THREAD_SINGLE, &provided);
    CHECK(MPI_T_cvar_get_index("TRESSE_STRATEGY", &index) == MPI_SUCCESS);
    MPI_T_cvar_handle_alloc(index, NULL, &setting, &count), MPI_T_cvar_read(setting, strategy);
    CHECK(MPI_T_pvar_get_index("network_packets", MPI_T_PVAR_CLASS_COUNTER, &index) == MPI_SUCCESS);
    MPI_T_pvar_session_create(&counters), MPI_T_pvar_handle_alloc(counters, index, NULL, &counter, &count);
    MPI_T_pvar_read(counters, counter, &packets);
    CHECK(!strcmp(strategy, "default") && (rank > 0 || packets > 0));
    MPI_T_finalize();
}

int main(int argc, char **argv) {
    MPI_Comm others;
    if (argc == 1) session();
    start();
    MPI_Comm_get_parent(&others);
    if (others != MPI_COMM_NULL) {
        CHECK(argc == 3 && !strcmp(argv[1], ":") && !strcmp(argv[2], "two words"));
        family(others, 1);
        return MPI_Finalize();
    }
    char *arguments[] = {":", "two words", NULL};
    MPI_Comm_spawn(argv[0], arguments, 2, MPI_INFO_NULL, 0, WORLD, &others, MPI_ERRCODES_IGNORE);
    family(others, 0), session(), partitions(), tools();
    return finish();
}
