/// The symbol table of formulas, and their parsing from a deck. Every rank parses the same text, so errors
/// are raised on the graph's communicator, with file, line and column.
#pragma once

#include "formula/graph.h"
#include "io/deck/deck.h"

/// A scalar, or a vector of `width` scalars.
typedef struct {
  int width;
  MfpExpr *items;
} MfpValue;

enum { MFP_MAX_WIDTH = 100000 };

/// The dependency mask of a named graphon.
enum {
  MFP_ON_GRAPHON =
      MFP_ON(MFP_TIME) | MFP_ON(MFP_LABEL) | MFP_VARIES | MFP_ON_OTHER | MFP_ON_NETWORK | MFP_ON_POPULATION
};

/// Collective. Returns in `f` the formula of network("file", option, ...) or table("file", "column").
typedef PetscErrorCode (*MfpDataReader)(void *context, const MfpEntry *entry, const char *function,
                                        MfpList arguments, MfpExpr *f);

typedef struct MfpName MfpName;
typedef struct MfpParser MfpParser;
typedef struct MfpParsedCall MfpParsedCall;

/// Parses a call from after its opening parenthesis to the closing one.
typedef PetscErrorCode (*MfpCallParser)(MfpParser *parser, MfpParsedCall *call, MfpValue *value);

typedef struct {
  MfpGraph *graph;
  MfpDataReader read_data;
  MfpCallParser parse_custom_call; ///< Optional. It leaves `value` unset if it does not know the function.
  void *context;
  bool use_common_samples; ///< While set, normal() and uniform() are sampled once for each population.
  int sample_count;
  void *tree;            ///< The search tree of names.
  MfpName *first, *last; ///< The list of names in declaration order.
  int depth;             ///< The parser's recursion depth, including abbreviations.
  int64_t scalar_count;  ///< The number of scalars created.
} MfpScope;

/// Creates a scope that defines t, u and pi. `read_data` may be nullptr.
PetscErrorCode MfpScopeCreate(MfpGraph *graph, MfpDataReader read_data, void *context, MfpScope **scope);

/// Returns whether `name` is defined.
bool MfpScopeHasName(const MfpScope *scope, const char *name);

/// Binds `name` to the variables [first, first + width) of `role`. An invalid name is reported at `entry`.
PetscErrorCode MfpScopeDeclare(MfpScope *scope, const MfpEntry *entry, const char *name, MfpRole role,
                               int first, int width);

/// Binds `name` to the formula `f`, unless the name is already defined.
PetscErrorCode MfpScopeDefineDefault(MfpScope *scope, const char *name, MfpExpr f);

/// Binds `name` to the value `level` of the finite state with index `state`. States may share level names;
/// one with different values in two states can only be compared with a state.
PetscErrorCode MfpScopeDeclareLevel(MfpScope *scope, const MfpEntry *entry, int state, const char *name,
                                    int level);

/// Defines the entry's name as an abbreviation. It is parsed on first use, and may depend only on the
/// `allowed` MFP_ON bits.
PetscErrorCode MfpScopeDefine(MfpScope *scope, const MfpEntry *entry, unsigned allowed);

/// Parses `count` comma-separated formulas, each of which may depend only on the `allowed` MFP_ON bits. With
/// `width` > 0 each result has that width, and scalars are broadcast; with 0 any width is accepted.
PetscErrorCode MfpScopeParse(MfpScope *scope, const MfpEntry *entry, unsigned allowed, int width, int count,
                             MfpValue values[]);

/// Rejects unused abbreviations. Call it after the last formula is parsed. An abbreviation that `saved_deck`
/// (optional) also defines is accepted, because an override may have removed its only use.
PetscErrorCode MfpScopeCheckUsed(const MfpScope *scope, const char *saved_deck);

/// Formats `f` in deck syntax, truncated if long. The graph's pool owns `text`.
PetscErrorCode MfpScopeFormatExpression(const MfpScope *scope, MfpExpr f, const char **text);

/// Collective. Fails with the entry's source location and the message. `cursor`, if not nullptr, points to
/// the error in the entry's value.
PetscErrorCode MfpEntryRaiseError(MPI_Comm comm, const MfpEntry *entry, const char *cursor,
                                  const char *format, ...) __attribute__((format(printf, 4, 5)));

/// Returns the byte length of the name at the start of `text`, or 0. Greek letters count as letters.
int MfpGetNameLength(const char *text);
