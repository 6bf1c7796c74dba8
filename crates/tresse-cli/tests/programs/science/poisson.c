/* Solves a tridiagonal system with PETSc, and prints the iterations and the norm of the solution. */
#include <petscksp.h>

int main(int argc, char **argv) {
    enum { ROWS = 400 };
    PetscInt first, end, iterations;
    PetscReal norm;
    Mat matrix;
    Vec solution, load;
    KSP solver;
    if (PetscInitialize(&argc, &argv, NULL, NULL)) return 1;
    MatCreateAIJ(PETSC_COMM_WORLD, PETSC_DECIDE, PETSC_DECIDE, ROWS, ROWS, 3, NULL, 2, NULL, &matrix);
    MatGetOwnershipRange(matrix, &first, &end);
    /* Each rank sets another's rows, so that assembly has to communicate. */
    for (PetscInt row = ROWS - end; row < ROWS - first; row++)
        for (PetscInt column = PetscMax(row - 1, 0); column < PetscMin(row + 2, ROWS); column++)
            MatSetValue(matrix, row, column, row == column ? 2.01 : -1, INSERT_VALUES);
    MatAssemblyBegin(matrix, MAT_FINAL_ASSEMBLY), MatAssemblyEnd(matrix, MAT_FINAL_ASSEMBLY);
    MatCreateVecs(matrix, &solution, &load), VecSet(load, 1);
    KSPCreate(PETSC_COMM_WORLD, &solver), KSPSetOperators(solver, matrix, matrix), KSPSolve(solver, load, solution);
    KSPGetIterationNumber(solver, &iterations), VecNorm(solution, NORM_2, &norm);
    PetscPrintf(PETSC_COMM_WORLD, "result %d %.10f\n", (int)iterations, norm);
    KSPDestroy(&solver), VecDestroy(&solution), VecDestroy(&load), MatDestroy(&matrix);
    return PetscFinalize();
}
