/// Formulas as one graph of scalar nodes. Equal subexpressions share a node, constants are folded on
/// construction, and operands precede their users. Vectors exist only in the parser.
#pragma once

#include <math.h>

#include "base/pool.h"
#include "formula/ops.h"
#include "mfp/callbacks.h"

/// A formula is the index of its root node. Structurally equal formulas have the same index.
typedef int MfpExpr;
enum { MFP_ZERO, MFP_ONE };
enum { MFP_MAX_OPERANDS = 1000 };

/// The kind of a variable. The variable's index selects the component.
typedef enum {
  MFP_TIME,  ///< Index 0 is t, 1 the step size, 2 the scale factor of a loss.
  MFP_LABEL, ///< Index 0 is u, 1 the particle's weight.
  MFP_STATE,
  MFP_CONTROL,
  MFP_COSTATE,      ///< The derivative of a loss with respect to a state.
  MFP_EXTRA,        ///< Any other array that a task supplies.
  MFP_FROZEN_STATE, ///< The state of a frozen population, which the particles interact with.
  MFP_FROZEN_CONTROL,
  MFP_STAGE,     ///< A second array with the shape of the states, such as a scheme's intermediate state.
  MFP_AGGREGATE, ///< A placeholder for a population quantity, which a method replaces or supplies.
  MFP_NORMAL,    ///< A random sample for each particle.
  MFP_UNIFORM,
  MFP_COMMON_NORMAL, ///< A random sample for each population.
  MFP_COMMON_UNIFORM,
  MFP_ROLE_COUNT
} MfpRole;

/// Bits of MfpNode.depends: one for each role in the formula, including inside means, and four flags.
#define MFP_ON(role) (1u << (role))
enum {
  MFP_ON_DRAWS =
      MFP_ON(MFP_NORMAL) | MFP_ON(MFP_UNIFORM) | MFP_ON(MFP_COMMON_NORMAL) | MFP_ON(MFP_COMMON_UNIFORM),
  MFP_ON_POPULATION = MFP_ON(MFP_ROLE_COUNT),  ///< Contains a mean or a pair.
  MFP_ON_OTHER = MFP_ON(MFP_ROLE_COUNT + 1),   ///< Contains a prime that no pair encloses.
  MFP_VARIES = MFP_ON(MFP_ROLE_COUNT + 2),     ///< Differs between the particles of a population.
  MFP_ON_NETWORK = MFP_ON(MFP_ROLE_COUNT + 3), ///< Contains a two-label lookup that no mean or pair encloses.
};

typedef struct {
  MfpOp op;
  int operand_count;
  const MfpExpr *arg;          ///< [operand_count], padded to three with MFP_ZERO.
  const MfpCallback *callback; ///< The callback of a call node.
  MfpRole role;                ///< The role of a variable node.
  int index;       ///< The index of a variable, lookup or result; 1 for a call that returns derivatives.
  MfpExpr graphon; ///< The graphon of a mean: a formula of u and u', or MFP_ONE.
  bool transposed; ///< The mean uses G(v, u).
  double value;    ///< The value of a constant node.
  unsigned depends;
} MfpNode;

/// Tabulated data as a function of one or two labels.
typedef struct {
  double (*value)(const void *context, double u, double v);
  const void *context;
} MfpLookup;

typedef struct {
  MPI_Comm comm; ///< Errors are raised on it; every rank holds the same graph.
  MfpPool pool;
  int count, capacity;
  MfpNode *nodes;         ///< [count]; reallocated as the graph grows.
  MfpExpr *table;         ///< [2 capacity] open-addressed hash table of nodes
  MfpExpr *operand_arena; ///< [arena_capacity] free storage for the operands of new nodes.
  int arena_capacity;
  int lookup_count;
  MfpLookup *lookups;
  bool overflowed;
} MfpGraph;

PetscErrorCode MfpGraphCreate(MfpPool pool, MPI_Comm comm, MfpGraph **graph);

/// The node constructors below return no error code, so that calls can nest. Past the size limit they return
/// MFP_ZERO, and this check, which every graph walk calls, raises the error.
PetscErrorCode MfpGraphCheck(const MfpGraph *graph);

MfpExpr MfpConstant(MfpGraph *graph, double value);
MfpExpr MfpVariable(MfpGraph *graph, MfpRole role, int index);

/// Builds a variable of role MFP_AGGREGATE with the dependency mask of the quantity that it stands for.
MfpExpr MfpAggregateVariable(MfpGraph *graph, int index, unsigned depends);

/// Builds a node that evaluates to `value` but is never folded, so that formulas can be differentiated by it.
MfpExpr MfpParameter(MfpGraph *graph, int index, double value);

static inline bool MfpIsParameter(const MfpGraph *graph, MfpExpr f)
{
  return graph->nodes[f].op == MFP_COPY;
}

MfpExpr MfpOther(MfpGraph *graph, MfpExpr f);
MfpExpr MfpMean(MfpGraph *graph, MfpExpr graphon, bool transposed, MfpExpr f);
MfpExpr MfpPair(MfpGraph *graph, MfpExpr f);

/// Builds an elementwise operation. Unused operands must be MFP_ZERO.
MfpExpr MfpApply(MfpGraph *graph, MfpOp op, MfpExpr a, MfpExpr b, MfpExpr c);

/// Builds the operation of node `f` on the operands `arg`.
MfpExpr MfpReapply(MfpGraph *graph, MfpExpr f, const MfpExpr arg[]);

/// Builds a call of a callback or its `derivatives` on arguments [callback->arguments], and one result of it.
MfpExpr MfpCall(MfpGraph *graph, const MfpCallback *callback, bool derivatives, const MfpExpr arguments[]);
MfpExpr MfpResult(MfpGraph *graph, MfpExpr call, int index);

static inline int MfpGetResultCount(const MfpNode *call)
{
  return call->callback->results * (call->index ? call->operand_count : 1);
}

/// Registers tabulated data and returns the formula lookup(u, v) in `f`.
PetscErrorCode MfpGraphAddLookup(MfpGraph *graph, MfpLookup lookup, MfpExpr u, MfpExpr v, MfpExpr *f);

static inline MfpExpr MfpUnary(MfpGraph *graph, MfpOp op, MfpExpr a)
{
  return MfpApply(graph, op, a, MFP_ZERO, MFP_ZERO);
}

static inline MfpExpr MfpBinary(MfpGraph *graph, MfpOp op, MfpExpr a, MfpExpr b)
{
  return MfpApply(graph, op, a, b, MFP_ZERO);
}

#define MfpAdd(graph, a, b) MfpBinary(graph, MFP_ADD, a, b)
#define MfpSubtract(graph, a, b) MfpBinary(graph, MFP_SUBTRACT, a, b)
#define MfpMultiply(graph, a, b) MfpBinary(graph, MFP_MULTIPLY, a, b)
#define MfpDivide(graph, a, b) MfpBinary(graph, MFP_DIVIDE, a, b)

static inline MfpExpr MfpScale(MfpGraph *graph, double factor, MfpExpr f)
{
  return MfpMultiply(graph, MfpConstant(graph, factor), f);
}

static inline MfpExpr MfpSquare(MfpGraph *graph, MfpExpr f)
{
  return MfpMultiply(graph, f, f);
}

static inline MfpExpr MfpIf(MfpGraph *graph, MfpExpr condition, MfpExpr if_true, MfpExpr if_false)
{
  return MfpApply(graph, MFP_IF, condition, if_true, if_false);
}

static inline bool MfpIsInfinite(const MfpGraph *graph, MfpExpr f)
{
  return isinf(graph->nodes[f].value);
}

static inline MfpExpr MfpClip(MfpGraph *graph, MfpExpr f, MfpExpr lower, MfpExpr upper)
{
  return MfpBinary(graph, MFP_MIN, MfpBinary(graph, MFP_MAX, f, lower), upper);
}

static inline bool MfpDepends(const MfpGraph *graph, MfpExpr f, unsigned bits)
{
  return graph->nodes[f].depends & bits;
}

/// The nodes reachable from a set of roots, in depth-first postorder.
typedef struct {
  int count;
  MfpExpr *order; ///< [count]
  int *position;  ///< [node count at the time of the walk] index in `order`, or -1.
} MfpWalk;

/// Returns true if a walk lists `f` without visiting its operands.
typedef bool (*MfpWalkStopPredicate)(const MfpGraph *graph, MfpExpr f, const void *context);

/// `stop` may be nullptr. The walk is iterative, because a sum of a million terms is a chain of that depth.
PetscErrorCode MfpGraphWalk(MfpPool pool, const MfpGraph *graph, int count, const MfpExpr roots[],
                            MfpWalkStopPredicate stop, const void *context, MfpWalk *walk);

/// Stops a walk over the body of a pair at single-particle values: `f` without primes, and f'.
bool MfpIsPairOperand(const MfpGraph *graph, MfpExpr f, const void *context);
