/* libminidp: energies, forces and virials from a minidp model file. It needs no Python.
 *
 * Units are eV and Å. A function that fails returns NULL or -1, and minidp_error says why.
 * One thread at a time may use a model. docs/library.md has an example.
 */
#ifndef MINIDP_H
#define MINIDP_H

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

typedef struct minidp_model minidp_model;

/* For a model that reads them. NULL means the model's default. */
typedef struct {
    const double *charge, *spin, *fparam;
    int fparam_count;
    const char* head; /* required where the model has several */
} minidp_inputs;

/* The owned atoms come first. Ghosts follow: their periodic images, and other ranks' atoms, as far
 * as one cutoff from any owned atom. */
typedef struct {
    int atoms, ghosts;
    const double* positions; /* (atoms + ghosts, 3) */
    const int* types;        /* (atoms + ghosts) from minidp_type, or -1 to leave an atom out */

    /* Owned atom i has the candidates neighbors[i][0 .. counts[i]), in any order. They must include
     * all within the cutoff, and not i itself. The top three bits are ignored, as in LAMMPS. */
    const int* counts;
    const int* const* neighbors;

    /* Called between layers, with `width` numbers in `rows` for each atom and ghost. It must copy
     * each ghost's row from its owner's or, if `reverse`, add each ghost's row to its owner's.
     * Every rank gets the same calls, even one with no atoms. May be NULL if there are no ghosts,
     * or if minidp_exchange_width is 0. */
    void (*exchange)(void* context, double* rows, int width, int reverse);
    void* context;

    int threads;
} minidp_system;

/* minidp_compute adds `weight` times each result to what is here. A ghost's force and virial belong
 * to its owner. A virial is minus the stress times the volume. */
typedef struct {
    double weight;
    double energy, virial[9];
    double* forces;   /* (atoms + ghosts, 3) */
    double* energies; /* (atoms), or NULL */
    double* virials;  /* (atoms + ghosts, 9), or NULL. Each pair's is split evenly. */
    int failed_atom;  /* after a failure: the atom that it concerns, or -1 */
    /* (atoms), or NULL. Each is raised to the atom's novelty: above 1 is outside the training data.
     */
    double* novelties;
} minidp_results;

/* This thread's last failure. */
const char* minidp_error(void);

/* `path` is a model file of any released format, or a run's folder. `inputs` may be NULL. */
minidp_model* minidp_open(const char* path, const minidp_inputs* inputs);
void minidp_close(minidp_model* model);

double minidp_cutoff(const minidp_model* model);
/* Of an element, such as "Si". */
int minidp_type(const minidp_model* model, const char* symbol);
/* 0 if training never saw this type with a neighbour. minidp_compute then refuses it. */
int minidp_is_trained(const minidp_model* model, int type);
/* The `width` of each exchange, or 0 for a model of one layer, which makes none. */
int minidp_exchange_width(const minidp_model* model);

/* Computes in 32 or in 64 bits from now on; or, with 0, as the file says. Returns 0. */
int minidp_set_precision(minidp_model* model, int bits);

/* Returns 0. After a failure the results are incomplete, and other ranks may be left waiting. */
int minidp_compute(minidp_model* model, const minidp_system* system, minidp_results* results);
/* For a model of one layer, it also adds W_j = Σ_i (r_i − r_j) ⊗ ∂E_i/∂r_j to `centroids`, which is
 * (atoms + ghosts, 9). The heat flux is Σ_j (E_j + ½ m v_j²) v_j + W_j · v_j. */
int minidp_compute_flux(minidp_model* model, const minidp_system* system, minidp_results* results,
                        double* centroids);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif
#endif
