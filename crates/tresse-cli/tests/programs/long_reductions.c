/* Reductions long enough to come in many frames, of elements that divide a frame and of ones that do not. */
#include "check.h"

enum { MOST = 100003 };
static double numbers[MOST], totals[MOST];
static struct { double value; int index; } pairs[MOST], best[MOST];

int main(void) {
    const int counts[] = {1025, 6145, 20001, MOST};
    start();
    for (int trial = 0; trial < 3 * LENGTH(counts); trial++) {
        int count = counts[trial / 3], root = trial % 3 == 2 ? -1 : trial % 3 % size;
        for (int i = 0; i < count; i++) {
            numbers[i] = i + trial * rank;
            pairs[i].value = (i + trial) % size == rank, pairs[i].index = rank;
        }
        if (root < 0) {
            MPI_Allreduce(numbers, totals, count, MPI_DOUBLE, MPI_SUM, WORLD);
            MPI_Allreduce(pairs, best, count, MPI_DOUBLE_INT, MPI_MAXLOC, WORLD);
        } else {
            MPI_Reduce(numbers, totals, count, MPI_DOUBLE, MPI_SUM, root, WORLD);
            MPI_Reduce(pairs, best, count, MPI_DOUBLE_INT, MPI_MAXLOC, root, WORLD);
        }
        for (int i = 0; i < count && (root < 0 || root == rank); i++) {
            CHECK(totals[i] == size * i + trial * size * (size - 1) / 2);
            CHECK(best[i].value == 1 && best[i].index == (i + trial) % size);
        }
    }
    return finish();
}
