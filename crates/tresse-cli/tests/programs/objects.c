/* Communicators, groups, topologies, attributes, info objects and datatypes. */
#include "check.h"
#ifdef OPEN_MPI
#include <mpi-ext.h>
#endif

static int sum_of_ranks(MPI_Comm comm) {
    int sum;
    MPI_Allreduce(&rank, &sum, 1, MPI_INT, MPI_SUM, comm);
    return sum;
}

static void communicators(void) {
    MPI_Comm half, inter, merged, copies[300];
    MPI_Request request;
    int place, result, all = size * (size - 1) / 2;
    /* More than a rank has boards for, and then again on boards that were used. */
    for (int round = 0; round < 2; round++) {
        for (int i = 0; i < LENGTH(copies); i++) MPI_Comm_dup(WORLD, &copies[i]);
        for (int i = 0; i < LENGTH(copies); i++) CHECK(sum_of_ranks(copies[i]) == all && !MPI_Comm_free(&copies[i]));
    }
    MPI_Comm_idup(WORLD, &copies[0], &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    MPI_Comm_compare(WORLD, copies[0], &result);
    CHECK(result == MPI_CONGRUENT);
#ifdef MPI_ABI_VERSION
    CHECK(MPI_Comm_fromint(MPI_Comm_toint(copies[0])) == copies[0]);
#else
    CHECK(MPI_Comm_f2c(MPI_Comm_c2f(copies[0])) == copies[0]);
#endif
    MPI_Comm_split(WORLD, rank % 2, -rank, &half);
    MPI_Comm_rank(half, &place);
    CHECK(place == (size - 1 - rank) / 2);
    if (size == 1) return;
    MPI_Intercomm_create(half, 0, WORLD, size - 1 - ((size - rank) % 2), 9, &inter);
    CHECK(sum_of_ranks(inter) == all - sum_of_ranks(half));
    int word = rank;
    MPI_Bcast(&word, 1, MPI_INT, rank % 2 ? 0 : place == 0 ? MPI_ROOT : MPI_PROC_NULL, inter);
    CHECK(word == (rank % 2 ? (size - 1) / 2 * 2 : rank));
    MPI_Intercomm_merge(inter, rank % 2, &merged);
    MPI_Comm_rank(merged, &result);
    CHECK(result == place + rank % 2 * (size + 1) / 2 && sum_of_ranks(merged) == all);
}

static void groups(void) {
    MPI_Group world, evens, odds;
    MPI_Comm comm;
    int range[1][3] = {{0, size - 1, 2}}, given[] = {MPI_PROC_NULL, rank}, found[2];
    MPI_Comm_group(WORLD, &world);
    MPI_Group_range_incl(world, 1, range, &evens);
    MPI_Group_difference(world, evens, &odds);
    MPI_Group_translate_ranks(world, 2, given, odds, found);
    CHECK(found[0] == MPI_PROC_NULL && found[1] == (rank % 2 ? rank / 2 : MPI_UNDEFINED) && (size > 1 || odds == MPI_GROUP_EMPTY));
    if (rank % 2) CHECK(!MPI_Comm_create_group(WORLD, odds, 1, &comm) && sum_of_ranks(comm) == size / 2 * (size / 2));
    MPI_Comm_create(WORLD, evens, &comm);
    CHECK((comm == MPI_COMM_NULL) == rank % 2);
}

static void topologies(void) {
    MPI_Comm ring, graph;
    int wraps = 1, below, above, kind, out[] = {2 * rank, 2 * rank + 1}, in[2], one = 1, weighted;
    MPI_Cart_create(WORLD, 1, &size, &wraps, 0, &ring);
    MPI_Cart_shift(ring, 0, 1, &below, &above);
    MPI_Topo_test(ring, &kind);
    MPI_Neighbor_alltoall(out, 1, MPI_INT, in, 1, MPI_INT, ring);
    CHECK(kind == MPI_CART && above == (rank + 1) % size);
    /* Intel MPI swaps the two where one rank is both neighbours. */
    if (size > 2 || is_on_tresse()) CHECK(in[0] == 2 * below + 1 && in[1] == 2 * above);
    MPI_Dist_graph_create(WORLD, 1, &rank, &one, &above, MPI_UNWEIGHTED, MPI_INFO_NULL, 0, &graph);
    MPI_Dist_graph_neighbors_count(graph, &in[0], &in[1], &weighted);
    CHECK(in[0] == 1 && in[1] == 1 && !weighted);
    MPI_Neighbor_allgather(&rank, 1, MPI_INT, in, 1, MPI_INT, graph);
    CHECK(in[0] == below);

    int lengths[] = {0, 0}, wrapping[] = {1, 0}, at[2];
    MPI_Comm grid;
    MPI_Dims_create(size, 2, lengths);
    MPI_Cart_create(WORLD, 2, lengths, wrapping, 0, &grid);
    MPI_Cart_coords(grid, rank, 2, at);
    MPI_Cart_shift(grid, 0, -3, &below, &above);
    CHECK(below == (at[0] + 3) % lengths[0] * lengths[1] + at[1] && above == (rank + 3 * (size - lengths[1])) % size);
    MPI_Cart_shift(grid, 1, 1, &below, &above);
    CHECK(below == (at[1] ? rank - 1 : MPI_PROC_NULL) && above == (at[1] + 1 < lengths[1] ? rank + 1 : MPI_PROC_NULL));
}

static int count_deletion(MPI_Comm comm, int key, void *value, void *deletions) {
    int ranks;
    MPI_Comm_size(comm, &ranks);
    *(int *)deletions += key != MPI_KEYVAL_INVALID && value == &rank && ranks == size;
    return MPI_SUCCESS;
}

static void attributes_and_info(void) {
    MPI_Comm copy;
    MPI_Info info;
    int key, flag, deletions = 0, *value;
    char text[MPI_MAX_INFO_KEY + 1];
    MPI_Comm_create_keyval(MPI_COMM_DUP_FN, count_deletion, &key, &deletions);
    MPI_Comm_set_attr(WORLD, key, &rank);
    MPI_Comm_dup(WORLD, &copy);
    MPI_Comm_get_attr(copy, key, &value, &flag);
    CHECK(flag && value == &rank);
    MPI_Comm_free(&copy);
    MPI_Comm_delete_attr(WORLD, key);
    MPI_Comm_get_attr(WORLD, MPI_HOST, &value, &flag);
    CHECK(deletions == 2 && flag && *value == MPI_PROC_NULL);
    MPI_Info_create(&info);
    MPI_Info_set(info, "colour", "dark green");
    MPI_Info_get_nthkey(info, 0, text);
    CHECK(!strcmp(text, "colour"));
    /* MPICH refuses to cut a value short. */
    if (!is_on_tresse()) return;
    MPI_Info_get(info, "colour", 4, text, &flag);
    CHECK(flag && !strcmp(text, "dark"));
}

static void datatypes(void) {
    int sizes[] = {4, 5}, lengths[] = {2, 3}, starts[] = {1, 2}, grid[4][5], packed[6], contents[8], position = 0;
    MPI_Datatype part, old;
    MPI_Aint lower, extent;
    for (int i = 0; i < 20; i++) grid[i / 5][i % 5] = i;
    MPI_Type_create_subarray(2, sizes, lengths, starts, MPI_ORDER_C, MPI_INT, &part);
    MPI_Type_commit(&part);
    MPI_Pack(grid, 1, part, packed, sizeof packed, &position, WORLD);
    MPI_Type_get_extent(part, &lower, &extent);
    MPI_Type_get_contents(part, 8, 0, 1, contents, NULL, &old);
    CHECK(position == 24 && packed[0] == 7 && packed[3] == 12 && extent == 80 && contents[7] == MPI_ORDER_C && old == MPI_INT);
    position = 16;
    MPI_Pack(grid[1], 2, MPI_INT, packed, sizeof packed, &position, WORLD);
    CHECK(position == 24 && packed[3] == 12 && packed[4] == 5 && packed[5] == 6);
    position = 12;
    MPI_Unpack(packed, sizeof packed, &position, grid[0], 2, MPI_INT, WORLD);
    CHECK(position == 20 && grid[0][0] == 12 && grid[0][1] == 5 && grid[0][2] == 2);

#ifdef MPI_ABI_VERSION
    if (is_on_tresse()) {
        MPI_Type_match_size(MPI_TYPECLASS_REAL, 2, &old), MPI_Type_match_size(MPI_TYPECLASS_COMPLEX, 4, &part);
        CHECK(old == MPI_REAL2 && part == MPI_COMPLEX4);
    }
#endif
#ifdef MPIX_C_FLOAT16
    if (is_on_tresse() && MPIX_C_FLOAT16 != MPI_DATATYPE_NULL) {
        const unsigned short one = 0x3c00, three = 0x4200;
        unsigned short sum = 0x4000;
        MPI_Reduce_local(&one, &sum, 1, MPIX_C_FLOAT16, MPI_SUM);
        CHECK(sum == three);
    }
#endif

    struct { double value; char letter; } record = {rank + 0.5, 'a' + rank};
    MPI_Aint places[2];
    MPI_Get_address(MPI_IN_PLACE, &places[0]);
    CHECK(places[0] == (MPI_Aint)MPI_IN_PLACE);
    MPI_Get_address(&record.value, &places[0]);
    MPI_Get_address(&record.letter, &places[1]);
    MPI_Type_create_struct(2, (int[]){1, 1}, places, (MPI_Datatype[]){MPI_DOUBLE, MPI_CHAR}, &part);
    MPI_Type_commit(&part);
    MPI_Type_get_extent(part, &lower, &extent);
    MPI_Bcast(MPI_BOTTOM, 1, part, size - 1, WORLD);
    CHECK(extent == sizeof record && record.value == size - 0.5 && record.letter == (char)('a' + size - 1));

    struct { long double value; int index; } best = {rank / 2, rank};
    long double third = 1 / 3.0L;
    MPI_Allreduce(MPI_IN_PLACE, &best, 1, MPI_LONG_DOUBLE_INT, MPI_MAXLOC, WORLD);
    MPI_Reduce_local(&third, &best.value, 1, MPI_LONG_DOUBLE, MPI_SUM);
    CHECK(best.index == (size - 1) / 2 * 2 && best.value == (size - 1) / 2 + third);
}

static void vectors_made_again_are_new(void) {
    MPI_Datatype kept, twin;
    char name[MPI_MAX_OBJECT_NAME];
    MPI_Type_vector(2, 1, 3, MPI_INT, &kept);
    MPI_Type_set_name(kept, "kept");
    for (int round = 0, length; round < 400; round++) {
        int stride = 3 + round / 2 % 40, unit = round / 80 % 2 ? sizeof(char) : sizeof(int);
        MPI_Aint lower, extent;
        MPI_Type_vector(2, 1, stride, unit == 1 ? MPI_CHAR : MPI_INT, &twin);
        MPI_Type_get_name(twin, name, &length);
        MPI_Type_get_extent(twin, &lower, &extent);
        CHECK(twin != kept && length == 0 && extent == (stride + 1) * unit);
        MPI_Type_set_name(twin, "twin");
        MPI_Type_commit(&twin);
        MPI_Type_free(&twin);
        MPI_Type_get_name(kept, name, &length);
        CHECK(!strcmp(name, "kept"));
    }
    MPI_Type_free(&kept);
}

int main(void) {
    start();
    communicators();
    groups();
    topologies();
    attributes_and_info();
    datatypes();
    vectors_made_again_are_new();
    return finish();
}
