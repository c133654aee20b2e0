/* The energy and the force of a dimer:  dimer MODEL ELEMENT DISTANCE */
#include <minidp.h>
#include <stdio.h>
#include <stdlib.h>

static int fail(const char* message) {
    fprintf(stderr, "%s\n", message);
    return 1;
}

int main(int count, char** words) {
    if (count != 4) return fail("usage: dimer MODEL ELEMENT DISTANCE");
    minidp_model* model = minidp_open(words[1], NULL);
    const int type = model ? minidp_type(model, words[2]) : -1;
    if (type < 0) return fail(minidp_error());

    const double positions[6] = {0, 0, 0, atof(words[3]), 0, 0};
    const int types[2] = {type, type}, counts[2] = {1, 1}, first = 0, second = 1;
    const int* neighbors[2] = {&second, &first};
    const minidp_system system = {.atoms = 2, .positions = positions, .types = types,
                                  .counts = counts, .neighbors = neighbors, .threads = 1};
    double forces[6] = {0};
    minidp_results results = {.weight = 1, .forces = forces};
    if (minidp_compute(model, &system, &results)) return fail(minidp_error());

    printf("%.10f eV  %.10f eV/Å\n", results.energy, forces[3]);
    minidp_close(model);
}
