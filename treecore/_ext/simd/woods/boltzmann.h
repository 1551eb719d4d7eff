/* Row functions of Boltzmann forests, in float32 and float64.
 *
 * Rows are handled in tiles of TC_LANES, with the row as the innermost axis. So a pass over the
 * trees is one vector operation for each unit, whatever the shape of the trees.
 *
 * Unit u has two outcomes: "on" has index u, and "off" has index n_units + u. A unit is reached
 * when the outcome that owns it is picked. One more outcome, 2 * n_units, owns all roots. A unit's
 * value is 1 when it is on, -1 when its opposite outcome is picked, and otherwise 0.
 *
 * A void pointer points to numbers of the table's precision. Counts of features and units are
 * padded to whole tiles in every buffer, and buffers are aligned to 64 bytes.
 */
#ifndef TC_BOLTZMANN_H
#define TC_BOLTZMANN_H

#include "simd/dispatch.h"

enum {
    TC_LANES = 16,
    /* The gradient is summed over this many tiles at a time, whose marginals stay in cache. */
    TC_TILE_GROUP = 16,
    /* The largest forest whose hidden cells are listed one by one. */
    TC_MOST_LISTED_UNITS = 2048
};

typedef enum { TC_UINT8, TC_FLOAT32, TC_FLOAT64 } tc_cell;

/* A matrix of the caller's: C-ordered if `starts` is NULL, else compressed by rows. Cells become
 * `cell > threshold`, unless that is NaN. */
typedef struct {
    const void *cells;
    tc_cell type;
    ptrdiff_t n_columns;
    double threshold;
    const int64_t *starts;
    const int32_t *columns;
} tc_rows;

typedef struct {
    void *values;      /* [column][lane], zero in the lanes that hold no row */
    uint16_t *nonzero; /* [column], one bit for each lane */
} tc_tile;

typedef struct {
    ptrdiff_t n_features, n_units, stride;
    void *weights;        /* [feature][stride] */
    void *hidden_bias;    /* [stride] */
    void *visible_bias;   /* [feature] */
    const int32_t *owner; /* [unit], an outcome of an earlier unit, or the last outcome */
    const int32_t *opposite; /* [unit], an "off" outcome; NULL unless units are signed */
} tc_forest;

/* The lists hold TC_LANES * (n_features + TC_LANES * TC_TILE_GROUP + n) + 2 * n_units entries,
 * where n is the stride, or TC_MOST_LISTED_UNITS if that is less. */
typedef struct {
    void *rows; /* [lane][stride] */
    void *factors;
    ptrdiff_t *offsets;
} tc_scratch;

/* One xoshiro128+ generator in each lane. */
typedef struct {
    uint32_t words[4][TC_LANES];
} tc_noise;

/* What one thread needs for one tile. All but `visible` have room for every outcome. */
typedef struct {
    tc_tile visible, hidden;
    void *outcomes;
    tc_scratch scratch;
} tc_workspace;

/* The statistics of one update. The tiles of data are followed by as many of model samples, or by
 * none if the update is supervised: "marginals" are then the gradients of the activations. */
typedef struct {
    ptrdiff_t n_rows, n_tiles, n_data_tiles;
    tc_tile *tiles;
    void *marginals;       /* [tile][lane][stride], negated for model samples */
    void *hidden_gradient; /* [stride], their sum, in a further row of the same buffer */
    void *feature_means;   /* [feature], over the n_rows_seen rows so far, this batch included */
    double n_rows_seen;
    /* For each TC_LANES features, the change of weights times means: [stride]. For plain gradient
     * ascent, how much of each row's marginals that holds: [tile][lane]. */
    void *bias_shifts;
} tc_batch;

/* Plain gradient ascent if `mean` is NULL, else Adam. Moments are laid out as the parameters,
 * which are one buffer that starts at the weights. Only weights are penalised. */
typedef struct {
    double rate, mean_decay, square_decay, epsilon, l1_penalty, l2_penalty;
    void *mean, *square;
} tc_optimizer;

typedef enum {
    TC_CHOICES,           /* P(outcome | its unit is reached) */
    TC_CHOICES_AND_TOTAL, /* and, in the last outcome, the sum of the roots' log partitions */
    TC_BEST_CHOICES       /* 1 for the outcome on the best path from its unit, 0 for the other */
} tc_pass;

typedef struct {
    /* Fill a tile with the listed rows. */
    void (*load)(const tc_rows *, const ptrdiff_t *rows, int n_rows, tc_tile);
    /* The same for some columns only. They start at a multiple of TC_LANES. */
    void (*load_columns)(const tc_rows *, const ptrdiff_t *rows, int n_rows, ptrdiff_t start,
                         ptrdiff_t end, tc_tile);
    /* Write the listed columns of tile values, or the first ones if NULL, as rows. */
    void (*store)(const void *values, const int32_t *columns, ptrdiff_t n_columns, int n_rows,
                  void *out, ptrdiff_t out_stride);
    /* The upward pass, which fills outcomes[outcome][lane]. */
    void (*up)(const tc_forest *, tc_tile visible, tc_pass, void *outcomes, tc_scratch);
    /* The same for TC_CHOICES, if the activations are the bias plus terms[term][unit][lane]. */
    void (*up_from_terms)(const tc_forest *, const void *terms, ptrdiff_t n_terms, void *outcomes);
    /* The downward pass, which turns choices into P(outcome) * sign, in place. */
    void (*down)(const tc_forest *, void *outcomes, int n_rows, double sign);
    /* The probabilities of the listed outcomes, or if NULL the means of the units. The latter may
     * overwrite the outcomes, and `out.nonzero` may be NULL. */
    void (*emit)(const tc_forest *, const void *outcomes, const int32_t *columns,
                 ptrdiff_t n_columns, tc_tile out);
    /* The free energy, after an upward pass with totals. */
    void (*free_energy)(const tc_forest *, tc_tile visible, const void *outcomes, int n_rows,
                        void *out);
    /* Pass over n numbers in each lane. Drawing a visible cell takes one. */
    void (*skip)(tc_noise *, ptrdiff_t n);
    /* Draw one path in each tree, by the choices. `hidden` has room for every outcome. */
    void (*draw_hidden)(const tc_forest *, const void *choices, int n_rows, tc_noise *,
                        tc_tile hidden);
    void (*draw_visible)(const tc_forest *, tc_tile hidden, int n_rows, tc_noise *,
                         tc_tile visible, tc_scratch);
    /* Draw the visible cells for which `given` is negative from these logits, and copy the rest. */
    void (*draw_base)(const tc_forest *, const void *logits, const void *given, int n_rows,
                      tc_noise *, tc_tile visible);
    /* One sweep in which only the cells for which `given` is negative change. Their probabilities
     * of being 1 are added to `sums`. */
    void (*sweep_missing)(const tc_forest *, const void *given, int n_rows, tc_noise *,
                          const tc_workspace *, void *sums);
    /* One step of annealed importance sampling, between two inverse temperatures. */
    void (*anneal)(const tc_forest *, const void *base_logits, double before, double after,
                   int n_rows, tc_noise *, const tc_workspace *, double *log_weights);
    /* out[unit][lane] = hidden_bias + weights . visible */
    void (*activate)(const tc_forest *, tc_tile visible, void *out, tc_scratch);
    /* Given the gradient of what `emit` made, that of the activations. `out` has room for every
     * outcome. */
    void (*differentiate)(const tc_forest *, const void *choices, const void *outcomes,
                          const int32_t *columns, ptrdiff_t n_columns, const void *gradient,
                          tc_tile out);
    /* Given the gradient of the activations, that of the visible cells. */
    void (*pull_back)(const tc_forest *, tc_tile gradient, void *out, tc_scratch);
    /* Zero each cell with this probability, and scale the others to keep the mean. */
    void (*drop)(tc_tile, ptrdiff_t n_columns, double rate, tc_noise *);
    /* Replace targets by their excess over the scores, or over the scores' softmax. Returns the
     * summed loss of which that is the negative gradient, each row's times weights[rows[lane]]
     * unless those are NULL. */
    double (*compare)(void *scores, ptrdiff_t n_outputs, int is_softmax, const double *weights,
                      const ptrdiff_t *rows, int n_rows, tc_tile targets);
    /* An update is these three in order, the second once for each TC_LANES features. */
    void (*sum_marginals)(const tc_forest *, const tc_batch *);
    void (*update_features)(const tc_forest *, const tc_batch *, const tc_optimizer *,
                            ptrdiff_t first_feature, tc_scratch);
    void (*update_hidden_bias)(const tc_forest *, const tc_batch *, const tc_optimizer *);
    /* A step of n penalised parameters that are not the forest's, with moments of their own. */
    void (*update_others)(const tc_batch *, const tc_optimizer *, void *parameters,
                          const void *gradient, ptrdiff_t n);
} tc_boltzmann;

typedef tc_boltzmann tc_boltzmann32, tc_boltzmann64;
TC_DECLARE(tc_boltzmann32)
TC_DECLARE(tc_boltzmann64)

#endif
