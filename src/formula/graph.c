#include "formula/graph.h"

#include <math.h>
#include <string.h>

enum { MAX_NODE_COUNT = 1 << 22, INITIAL_CAPACITY = 256, MAX_UNROLLED_POWER = 32, OPERAND_ARENA_SIZE = 4096 };

#define OP_INFO(op, name, operands, cost, value) [MFP_##op] = {name, operands, cost},
const MfpOpInfo mfp_op_info[MFP_OP_COUNT] = {MFP_ELEMENTWISE(OP_INFO) //
                                                 [MFP_CONSTANT] = {"", 0, 0},
                                             [MFP_VARIABLE] = {"", 0, 0},
                                             [MFP_LOOKUP] = {"", 2, 40},
                                             [MFP_OTHER] = {"", 1, 0},
                                             [MFP_MEAN] = {"", 1, 0},
                                             [MFP_PAIR] = {"", 1, 0},
                                             [MFP_CALL] = {"", 0, 100},
                                             [MFP_RESULT] = {"", 1, 0}};

static uint64_t GetBitPattern(double value)
{
  uint64_t bits;
  memcpy(&bits, &value, sizeof bits);
  return bits;
}

static bool AreNodesEqual(const MfpNode *a, const MfpNode *b)
{
  return a->op == b->op && a->callback == b->callback &&
         (!a->operand_count || !memcmp(a->arg, b->arg, a->operand_count * sizeof *a->arg)) &&
         a->role == b->role && a->index == b->index && a->graphon == b->graphon &&
         a->transposed == b->transposed && GetBitPattern(a->value) == GetBitPattern(b->value);
}

static uint64_t MixHash(uint64_t hash, int field)
{
  return ((hash ^ (hash >> 32)) + (uint64_t)field) * 0x9e3779b97f4a7c15u;
}

/// Returns the hash table entry of `node`, or the empty entry (-1) where it would be inserted.
static MfpExpr *FindEntry(const MfpGraph *graph, const MfpNode *node)
{
  const int fields[] = {(int)node->op, (int)node->role, node->index, node->graphon};
  uint64_t hash = GetBitPattern(node->value);
  for (size_t k = 0; k < sizeof fields / sizeof *fields; k++) hash = MixHash(hash, fields[k]);
  for (int k = 0; k < node->operand_count; k++) hash = MixHash(hash, node->arg[k]);
  const size_t mask = 2 * (size_t)graph->capacity - 1;
  size_t slot = (hash >> 32) & mask;
  while (graph->table[slot] >= 0 && !AreNodesEqual(&graph->nodes[graph->table[slot]], node))
    slot = (slot + 1) & mask;
  return &graph->table[slot];
}

static PetscErrorCode GrowGraph(MfpGraph *graph, int capacity)
{
  PetscFunctionBegin;
  PetscCall(MfpGrowArray(graph->pool, capacity, &graph->nodes));
  PetscCall(MfpGrowArray(graph->pool, 2 * capacity, &graph->table));
  graph->capacity = capacity;
  for (int k = 0; k < 2 * capacity; k++) graph->table[k] = -1;
  for (MfpExpr f = 0; f < graph->count; f++) *FindEntry(graph, &graph->nodes[f]) = f;
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// Copies the node's operands into the arena.
static PetscErrorCode StoreOperands(MfpGraph *graph, MfpNode *node)
{
  const int length = PetscMax(node->operand_count, 3);

  PetscFunctionBegin;
  if (graph->arena_capacity < length) {
    graph->arena_capacity = PetscMax(length, OPERAND_ARENA_SIZE);
    PetscCall(MfpAllocate(graph->pool, graph->arena_capacity, &graph->operand_arena));
  }
  for (int k = 0; k < node->operand_count; k++) graph->operand_arena[k] = node->arg[k];
  node->arg = graph->operand_arena;
  graph->operand_arena += length;
  graph->arena_capacity -= length;
  PetscFunctionReturn(PETSC_SUCCESS);
}

static MfpExpr InternNode(MfpGraph *graph, MfpNode node)
{
  node.operand_count = node.callback ? node.callback->arguments : mfp_op_info[node.op].operand_count;
  if (graph->count == graph->capacity && !graph->overflowed)
    graph->overflowed = graph->capacity == MAX_NODE_COUNT || GrowGraph(graph, 2 * graph->capacity);
  if (graph->overflowed) return MFP_ZERO;
  MfpExpr *entry = FindEntry(graph, &node);
  if (*entry >= 0) return *entry;
  graph->overflowed = StoreOperands(graph, &node) != PETSC_SUCCESS;
  if (graph->overflowed) return MFP_ZERO;
  graph->nodes[graph->count] = node;
  return *entry = graph->count++;
}

PetscErrorCode MfpGraphCreate(MfpPool pool, MPI_Comm comm, MfpGraph **graph)
{
  PetscFunctionBegin;
  PetscCall(MfpAllocate(pool, 1, graph));
  **graph = (MfpGraph){.comm = comm, .pool = pool};
  PetscCall(GrowGraph(*graph, INITIAL_CAPACITY));
  MfpConstant(*graph, 0);
  MfpConstant(*graph, 1);
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpGraphCheck(const MfpGraph *graph)
{
  PetscFunctionBegin;
  MfpCheck(!graph->overflowed, graph->comm,
           "the formulas, with their derivatives, take more than %d operations for each particle",
           MAX_NODE_COUNT);
  PetscFunctionReturn(PETSC_SUCCESS);
}

MfpExpr MfpConstant(MfpGraph *graph, double value)
{
  return InternNode(graph, (MfpNode){.op = MFP_CONSTANT, .value = value == 0 ? 0 : value});
}

MfpExpr MfpVariable(MfpGraph *graph, MfpRole role, int index)
{
  const bool common = role == MFP_TIME || role == MFP_COMMON_NORMAL || role == MFP_COMMON_UNIFORM;
  const unsigned depends = MFP_ON(role) | (common ? 0 : MFP_VARIES);
  return InternNode(graph, (MfpNode){.op = MFP_VARIABLE, .role = role, .index = index, .depends = depends});
}

MfpExpr MfpAggregateVariable(MfpGraph *graph, int index, unsigned depends)
{
  return InternNode(graph,
                    (MfpNode){.op = MFP_VARIABLE, .role = MFP_AGGREGATE, .index = index, .depends = depends});
}

MfpExpr MfpParameter(MfpGraph *graph, int index, double value)
{
  const MfpExpr constant = MfpConstant(graph, value);
  return InternNode(graph, (MfpNode){.op = MFP_COPY, .arg = &constant, .index = index});
}

MfpExpr MfpOther(MfpGraph *graph, MfpExpr f)
{
  if (!MfpDepends(graph, f, MFP_VARIES)) return f;
  const unsigned depends = graph->nodes[f].depends | MFP_ON_OTHER;
  return InternNode(graph, (MfpNode){.op = MFP_OTHER, .arg = &f, .depends = depends});
}

MfpExpr MfpMean(MfpGraph *graph, MfpExpr graphon, bool transposed, MfpExpr f)
{
  const bool is_global_mean = graphon == MFP_ONE;
  if (f == MFP_ZERO || (is_global_mean && !MfpDepends(graph, f, MFP_VARIES))) return f;
  MfpNode node = {.op = MFP_MEAN, .arg = &f, .graphon = graphon, .transposed = transposed && !is_global_mean};
  node.depends = graph->nodes[f].depends | MFP_ON_POPULATION;
  node.depends =
      is_global_mean ? node.depends & ~(unsigned)MFP_VARIES : node.depends | MFP_VARIES | MFP_ON(MFP_LABEL);
  return InternNode(graph, node);
}

MfpExpr MfpPair(MfpGraph *graph, MfpExpr f)
{
  if (!MfpDepends(graph, f, MFP_ON_OTHER)) return f;
  if (graph->nodes[f].op == MFP_OTHER) return MfpMean(graph, MFP_ONE, false, graph->nodes[f].arg[0]);
  const unsigned depends =
      (graph->nodes[f].depends | MFP_ON_POPULATION) & ~(unsigned)(MFP_ON_OTHER | MFP_ON_NETWORK);
  return InternNode(graph, (MfpNode){.op = MFP_PAIR, .arg = &f, .depends = depends});
}

static MfpExpr CreateNode(MfpGraph *graph, MfpOp op, int index, MfpExpr a, MfpExpr b, MfpExpr c)
{
  unsigned depends = graph->nodes[a].depends | graph->nodes[b].depends | graph->nodes[c].depends;
  if (op == MFP_LOOKUP && b != MFP_ZERO && (depends & MFP_ON_OTHER)) depends |= MFP_ON_NETWORK;
  return InternNode(graph,
                    (MfpNode){.op = op, .arg = (MfpExpr[]){a, b, c}, .index = index, .depends = depends});
}

MfpExpr MfpCall(MfpGraph *graph, const MfpCallback *callback, bool derivatives, const MfpExpr arguments[])
{
  MfpNode node = {.op = MFP_CALL, .arg = arguments, .callback = callback, .index = derivatives};
  for (int k = 0; k < callback->arguments; k++) node.depends |= graph->nodes[arguments[k]].depends;
  return InternNode(graph, node);
}

MfpExpr MfpResult(MfpGraph *graph, MfpExpr call, int index)
{
  return CreateNode(graph, MFP_RESULT, index, call, MFP_ZERO, MFP_ZERO);
}

double MfpOpEvaluate(MfpOp op, double a, double b, double c)
{
#define CASE(op, name, operands, cost, value) \
  case MFP_##op: return value;
  switch (op) {
    MFP_ELEMENTWISE(CASE)
  default: return NAN;
  }
}

/// Builds a^n by repeated squaring, for n a positive multiple of one half.
static MfpExpr UnrollPower(MfpGraph *graph, MfpExpr a, double n)
{
  MfpExpr product = n == floor(n) ? MFP_ONE : MfpUnary(graph, MFP_SQRT, a);
  for (int bits = (int)n; bits; bits /= 2) {
    if (bits % 2) product = MfpMultiply(graph, product, a);
    a = MfpMultiply(graph, a, a);
  }
  return product;
}

enum { UNCHANGED = -1 };

/// Simplifies a b, where `a` is the constant if either operand is.
static MfpExpr SimplifyProduct(MfpGraph *graph, MfpExpr a, MfpExpr b)
{
  const MfpNode left = graph->nodes[a], right = graph->nodes[b];
  if (left.op != MFP_CONSTANT) return UNCHANGED;
  if (a == MFP_ZERO) return MFP_ZERO;
  if (a == MFP_ONE) return b;
  if (left.value == -1) return MfpUnary(graph, MFP_NEGATE, b);
  if (right.op == MFP_NEGATE) return MfpMultiply(graph, MfpConstant(graph, -left.value), right.arg[0]);
  if (right.op == MFP_MULTIPLY && graph->nodes[right.arg[0]].op == MFP_CONSTANT)
    return MfpMultiply(graph, MfpMultiply(graph, a, right.arg[0]), right.arg[1]);
  return UNCHANGED;
}

/// Returns a cheaper form of an operation with a nonconstant operand, or UNCHANGED.
static MfpExpr SimplifyOperation(MfpGraph *graph, MfpOp op, MfpExpr a, MfpExpr b, MfpExpr c)
{
  const MfpNode left = graph->nodes[a], right = graph->nodes[b];
  int exponent;
  switch (op) {
  case MFP_ADD:
    if (a == MFP_ZERO) return b;
    if (a == b) return MfpMultiply(graph, MfpConstant(graph, 2), a);
    if (right.op == MFP_NEGATE) return MfpSubtract(graph, a, right.arg[0]);
    return left.op == MFP_NEGATE ? MfpSubtract(graph, b, left.arg[0]) : UNCHANGED;
  case MFP_SUBTRACT:
    if (b == MFP_ZERO) return a;
    if (a == b) return MFP_ZERO;
    if (a == MFP_ZERO) return MfpUnary(graph, MFP_NEGATE, b);
    return right.op == MFP_NEGATE ? MfpAdd(graph, a, right.arg[0]) : UNCHANGED;
  case MFP_NEGATE: return left.op == MFP_NEGATE ? left.arg[0] : UNCHANGED;
  case MFP_MULTIPLY: // norm(x)^2 and abs(x)^2 are quadratic, and smooth at 0
    if (a == b && left.op == MFP_SQRT) return left.arg[0];
    if (a == b && left.op == MFP_ABS) return MfpMultiply(graph, left.arg[0], left.arg[0]);
    return SimplifyProduct(graph, a, b);
  case MFP_GUARDED_MULTIPLY:
    return left.op == MFP_CONSTANT && isfinite(left.value) ? MfpMultiply(graph, a, b) : UNCHANGED;
  case MFP_DIVIDE: // only a power of two has an exact reciprocal
    if (right.op == MFP_CONSTANT && fabs(frexp(right.value, &exponent)) == 0.5)
      return MfpMultiply(graph, MfpConstant(graph, 1 / right.value), a);
    if (right.op == MFP_SQRT) return MfpMultiply(graph, a, MfpUnary(graph, MFP_INVERSE_ROOT, right.arg[0]));
    return a == MFP_ZERO ? MFP_ZERO : UNCHANGED;
  case MFP_POWER:
    if (right.op != MFP_CONSTANT || fabs(right.value) > MAX_UNROLLED_POWER || fmod(right.value, 0.5) != 0)
      return UNCHANGED;
    if (right.value < 0 && right.value != floor(right.value))
      return UnrollPower(graph, MfpUnary(graph, MFP_INVERSE_ROOT, a), -2 * right.value);
    if (right.value < 0) return MfpDivide(graph, MFP_ONE, UnrollPower(graph, a, -right.value));
    return UnrollPower(graph, a, right.value);
  case MFP_IF:
    if (left.op == MFP_CONSTANT) return a == MFP_ZERO ? c : b;
    return b == c ? b : UNCHANGED;
  case MFP_MIN: return right.op == MFP_CONSTANT && right.value == INFINITY ? a : UNCHANGED;
  case MFP_MAX: return right.op == MFP_CONSTANT && right.value == -INFINITY ? a : UNCHANGED;
  default: return UNCHANGED;
  }
}

MfpExpr MfpApply(MfpGraph *graph, MfpOp op, MfpExpr a, MfpExpr b, MfpExpr c)
{
  const MfpNode *nodes = graph->nodes;
  const bool constant_a = nodes[a].op == MFP_CONSTANT, constant_b = nodes[b].op == MFP_CONSTANT;
  if (constant_a && constant_b && nodes[c].op == MFP_CONSTANT)
    return MfpConstant(graph, MfpOpEvaluate(op, nodes[a].value, nodes[b].value, nodes[c].value));
  // Commutative operands are sorted, constants first, so that x*y and y*x are one node.
  const bool commutes = op == MFP_ADD || op == MFP_MULTIPLY || op == MFP_GUARDED_MULTIPLY || op == MFP_EQUAL;
  if (commutes && !constant_a && (constant_b || b < a)) return MfpApply(graph, op, b, a, c);
  const MfpExpr simplified = SimplifyOperation(graph, op, a, b, c);
  return simplified == UNCHANGED ? CreateNode(graph, op, 0, a, b, c) : simplified;
}

MfpExpr MfpReapply(MfpGraph *graph, MfpExpr f, const MfpExpr arg[])
{
  const MfpNode node = graph->nodes[f];
  switch (node.op) {
  case MFP_CONSTANT:
  case MFP_COPY:
  case MFP_VARIABLE: return f;
  case MFP_LOOKUP: return CreateNode(graph, MFP_LOOKUP, node.index, arg[0], arg[1], MFP_ZERO);
  case MFP_OTHER: return MfpOther(graph, arg[0]);
  case MFP_MEAN: return MfpMean(graph, node.graphon, node.transposed, arg[0]);
  case MFP_PAIR: return MfpPair(graph, arg[0]);
  case MFP_CALL: return MfpCall(graph, node.callback, node.index, arg);
  case MFP_RESULT: return MfpResult(graph, arg[0], node.index);
  default: return MfpApply(graph, node.op, arg[0], arg[1], arg[2]);
  }
}

PetscErrorCode MfpGraphAddLookup(MfpGraph *graph, MfpLookup lookup, MfpExpr u, MfpExpr v, MfpExpr *f)
{
  PetscFunctionBegin;
  PetscCall(MfpGrowArray(graph->pool, graph->lookup_count + 1, &graph->lookups));
  graph->lookups[graph->lookup_count] = lookup;
  *f = CreateNode(graph, MFP_LOOKUP, graph->lookup_count++, u, v, MFP_ZERO);
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// Returns the first operand of `f` that the walk has not listed, or -1.
static MfpExpr FindUnvisitedOperand(const MfpGraph *graph, MfpExpr f, const MfpWalk *walk)
{
  const MfpNode *node = &graph->nodes[f];
  for (int k = 0; k < node->operand_count; k++)
    if (walk->position[node->arg[k]] < 0) return node->arg[k];
  return -1;
}

PetscErrorCode MfpGraphWalk(MfpPool pool, const MfpGraph *graph, int count, const MfpExpr roots[],
                            MfpWalkStopPredicate stop, const void *context, MfpWalk *walk)
{
  PetscFunctionBegin;
  PetscCall(MfpGraphCheck(graph));
  walk->count = 0;
  PetscCall(MfpAllocate(pool, graph->count, &walk->order));
  PetscCall(MfpAllocate(pool, graph->count, &walk->position));
  for (MfpExpr f = 0; f < graph->count; f++) walk->position[f] = -1;
  // The stack of pending nodes grows downwards from the end of `order`.
  for (int k = 0; k < count; k++) {
    int top = graph->count;
    if (walk->position[roots[k]] < 0) walk->order[--top] = roots[k];
    while (top < graph->count) {
      const MfpExpr f = walk->order[top];
      const MfpExpr next = stop && stop(graph, f, context) ? -1 : FindUnvisitedOperand(graph, f, walk);
      if (next >= 0) {
        walk->order[--top] = next;
      } else {
        top++;
        walk->position[f] = walk->count;
        walk->order[walk->count++] = f;
      }
    }
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

bool MfpIsPairOperand(const MfpGraph *graph, MfpExpr f, const void *context)
{
  (void)context;
  return graph->nodes[f].op == MFP_OTHER || !MfpDepends(graph, f, MFP_ON_OTHER);
}
