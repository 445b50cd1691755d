/// Derivatives and substitutions of formulas. The results are formulas and can be transformed again.
#pragma once

#include "formula/graph.h"

/// Whether a change to one particle propagates to the means and pairs of the other particles.
typedef enum {
  MFP_POPULATION_COUPLED, ///< The social optimum: means and pairs are transposed.
  /// The Nash equilibrium or a partial derivative: means and primed values are fixed.
  MFP_POPULATION_FROZEN,
} MfpCoupling;

/// Stops a walk at the nodes that a frozen population holds fixed: means and primed values.
bool MfpIsPopulationOperand(const MfpGraph *graph, MfpExpr f, const void *context);

/// Reverse-mode differentiation. gradient[j] is the density of the derivative of sum_k E[seeds[k] f[k]] with
/// respect to by[j], with the seeds held fixed: the particle's partial derivative, plus its effect through
/// the population unless that is frozen. nullptr `seeds` are all one. by[j] may be any node, including a
/// mean.
PetscErrorCode MfpDifferentiate(MfpGraph *graph, MfpCoupling coupling, int count, const MfpExpr f[],
                                const MfpExpr seeds[], int by_count, const MfpExpr by[], MfpExpr gradient[]);

/// Forward-mode differentiation: derivatives[k] is that of f[k] with respect to the node `by`, which changes
/// in all particles at once unless the population is frozen. A parameter may also be inside a graphon.
PetscErrorCode MfpDifferentiateForward(MfpGraph *graph, MfpCoupling coupling, MfpExpr by, int count,
                                       const MfpExpr f[], MfpExpr derivatives[]);

/// Builds the derivative of an elementwise node, or of a callback's result, with respect to one operand.
MfpExpr MfpBuildPartialDerivative(MfpGraph *graph, MfpExpr f, int operand);

/// May replace `f`, a node whose operands have been rewritten.
typedef PetscErrorCode (*MfpNodeRewriter)(MfpGraph *graph, void *context, MfpExpr *f);

/// Applies `rewrite` to every node of formulas [count], operands first, and replaces them in place.
PetscErrorCode MfpRewriteNodes(MfpGraph *graph, MfpNodeRewriter rewrite, void *context, int count,
                               MfpExpr formulas[]);

/// result[k] is f[k] with every from[j] replaced by to[j], all at once; result may be f. A frozen population
/// keeps the operands of its means and its primed values as they are.
PetscErrorCode MfpSubstitute(MfpGraph *graph, MfpCoupling coupling, int replacement_count,
                             const MfpExpr from[], const MfpExpr to[], int count, const MfpExpr f[],
                             MfpExpr result[]);

/// Swaps the two particles in a two-particle formula, such as the body of a pair.
PetscErrorCode MfpSwapParticles(MfpGraph *graph, MfpExpr *body);

/// Returns a network outside whose edges the two-particle formula `body` is zero, or MFP_ONE if there is
/// none.
PetscErrorCode MfpFindSupportNetwork(MfpGraph *graph, MfpExpr body, MfpExpr *network);

/// Builds mean(G, f) in its cheapest form. Single-particle factors of G are moved out, and sums that contain
/// a network are split. Any remaining function of a network is summed over all pairs.
PetscErrorCode MfpBuildGraphonMean(MfpGraph *graph, MfpExpr graphon, MfpExpr f, MfpExpr *mean);
