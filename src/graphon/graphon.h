/// A graphon G(u, v), from a function or a measured network, in a form whose means cost O(N). Every rank
/// creates it redundantly, without particles or communication.
#pragma once

#include "base/ranks.h"
#include "graphon/mesh.h"
#include "io/network/network.h"

typedef struct {
  /// Sets values [count] to G(u [count], v [count]). The graphon retains this function and its users call it.
  void (*evaluate)(void *context, int count, const double *u, const double *v, double *values);
  void *context;
} MfpGraphonFunction;

typedef enum {
  MFP_GRAPHON_SMOOTH,   ///< A polynomial on each pair of cells: constants, smooth formulas, blocks.
  MFP_GRAPHON_DIAGONAL, ///< Piecewise polynomial, with a kink or discontinuity along u = v.
  MFP_GRAPHON_CURVED,   ///< Kinks or discontinuities along other curves; exact on smooth functions.
  MFP_GRAPHON_NETWORK
} MfpGraphonKind;

/// With s and r the coordinates in [-1, 1] of u in cell I and of v in cell J,
///
///     G(u, v) = sum_ab (matrix[I a][J b] + [I = J and v < u] below[I][a][b]) s^a r^b
typedef struct {
  MPI_Comm comm;
  const char *name;
  MfpGraphonKind kind;
  MfpGraphonFunction function; ///< Set for every kind.
  MfpMesh discontinuities;     ///< The strata of the labels must include these edges.
  MfpMesh mesh;
  int order;        ///< The number of coefficients on a cell.
  double *matrix;   ///< [cells order][cells order]; nullptr for a network
  double *below;    ///< [cells][order][order], for the diagonal kind.
  double rms;       ///< The root mean square of `function`.
  double tolerance; ///< The achieved error, relative to `rms`.
  MfpNetwork network;
} MfpGraphon;

/// `comm` is used only for errors, which quote `name`.
PetscErrorCode MfpGraphonCreate(MfpPool pool, MPI_Comm comm, const char *name, MfpGraphonFunction function,
                                MfpGraphon **graphon);
PetscErrorCode MfpGraphonCreateFromNetwork(MfpPool pool, MPI_Comm comm, const char *name,
                                           const MfpNetwork *network, MfpGraphon **graphon);

/// Returns the polynomial expansion of G at the labels u and v.
double MfpGraphonEvaluateExpansion(const MfpGraphon *graphon, double u, double v);

/// Returns G(u, v) of an MfpNetwork.
double MfpNetworkGetWeight(const void *network, double u, double v);

/// Logs one line with the graphon's kind and the accuracy of its expansion.
void MfpGraphonLogDescription(const MfpGraphon *graphon);

/// Computes the Galerkin matrix of G on the `order` Gauss points of each cell of `mesh`, which must include
/// the graphon's edges: (G f)(u_i) = sum_j matrix[i][j] f(u_j). Writes `rows` with a row stride of `stride`.
PetscErrorCode MfpGraphonDiscretise(const MfpGraphon *graphon, const MfpMesh *mesh, int order, MfpRange rows,
                                    int64_t stride, double *matrix);
