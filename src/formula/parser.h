/// The internal interface of the parser: scope.c has the symbol table, parser.c the grammar and functions.c
/// the function calls.
#pragma once

#include "formula/scope.h"

struct MfpName {
  const char *text;
  int length;
  const MfpEntry *entry; ///< The definition of an abbreviation; nullptr for a variable.
  MfpValue value;        ///< Its width is 0 until an abbreviation is parsed.
  unsigned allowed;      ///< The MFP_ON bits that an abbreviation may depend on.
  bool is_being_parsed;
  bool is_level, is_ambiguous; ///< It names a level of a finite state; and different levels of two states.
  MfpName *next;
};

enum { MFP_MAX_ARGUMENT_COUNT = 16 };

struct MfpParsedCall {
  const char *name; ///< Points into the formula's text and is not terminated.
  int length, count;
  MfpValue arguments[MFP_MAX_ARGUMENT_COUNT];
};

struct MfpParser {
  MfpScope *scope;
  MfpCallParser parse_call;
  const MfpEntry *entry;
  const char *cursor; ///< The next character that is not a space.
  unsigned allowed;
  int sample_width; ///< The number of independent samples that normal() or uniform() yields.
  MfpExpr compared; ///< The left operand of the comparison being parsed, or MFP_ZERO.
};

#define MfpParserRaiseError(parser, location, ...) \
  PetscCall(MfpEntryRaiseError((parser)->scope->graph->comm, (parser)->entry, location, __VA_ARGS__))

/// Returns the name text[0, length), or nullptr.
MfpName *MfpScopeFindName(const MfpScope *scope, const char *text, int length);

/// Returns the level name[0, length) of the finite state with index `state`, or nullptr.
MfpName *MfpScopeFindLevel(const MfpScope *scope, int state, const char *name, int length);

PetscErrorCode MfpValueCreate(MfpScope *scope, int width, MfpValue *value);

/// Returns component k; a scalar is broadcast.
static inline MfpExpr MfpValueGetComponent(MfpValue value, int k)
{
  return value.items[value.width == 1 ? 0 : k];
}

/// Advances past `length` bytes and the spaces after them.
void MfpParserAdvance(MfpParser *parser, size_t length);
bool MfpParserAccept(MfpParser *parser, const char *token);
PetscErrorCode MfpParserExpect(MfpParser *parser, const char *token);
PetscErrorCode MfpParseExpression(MfpParser *parser, MfpValue *value);

/// Parses a, b, ... and the `closing` bracket, and concatenates the elements into one vector.
PetscErrorCode MfpParseList(MfpParser *parser, const char *closing, MfpValue *value);

/// Allocates `result` with the common width of the operands, which must be scalars or vectors of one width.
PetscErrorCode MfpParserBroadcast(MfpParser *parser, const char *location, int count,
                                  const MfpValue operands[], MfpValue *result);

/// Appends the arguments up to the closing parenthesis to `call`, and checks their total count.
PetscErrorCode MfpParseArguments(MfpParser *parser, int min_count, int max_count, MfpParsedCall *call);

static inline bool MfpCallIsNamed(const MfpParsedCall *call, const char *name)
{
  return strncmp(call->name, name, call->length) == 0 && name[call->length] == '\0';
}

/// Implements MfpScopeParse for the entry of `parser`.
PetscErrorCode MfpParseFormulas(MfpParser parser, int width, int count, MfpValue values[]);
