/// A recursive descent parser. From the lowest precedence to the highest, the operators are:
///
///     ||    &&    < <= > >= == !=    + -    * /    unary - + !    ^ (right associative)    ' [k]
#include "formula/parser.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "formula/hints.h"
#include "io/deck/spelling.h"

enum { MAX_DEPTH = 500 };

void MfpParserAdvance(MfpParser *parser, size_t length)
{
  parser->cursor += length;
  for (size_t skipped = 1; skipped; parser->cursor += skipped)
    skipped = PetscMax(strspn(parser->cursor, "\r\n"), (size_t)MfpGetWhitespaceLength(parser->cursor));
}

static bool AcceptLiteral(MfpParser *parser, const char *text)
{
  const int length = (int)strlen(text);
  if (strncmp(parser->cursor, text, length) != 0) return false;
  if (isalpha((unsigned char)*text) && MfpGetNameLength(parser->cursor) != length) return false;
  MfpParserAdvance(parser, length);
  return true;
}

bool MfpParserAccept(MfpParser *parser, const char *token)
{
  // Unicode operators pasted from a paper, and the operators of other languages.
  static const char *const synonyms[][2] = {
      {"-", "\u2212"}, {"-", "\u2013"}, {"*", "\u00d7"},  {"*", "\u00b7"},  {"*", "\u22c5"},
      {"'", "\u2032"}, {"'", "\u2019"}, {"<=", "\u2264"}, {">=", "\u2265"}, {"!=", "\u2260"},
      {"^", "**"},     {"&&", "and"},   {"||", "or"}};
  if (AcceptLiteral(parser, token)) return true;
  for (size_t k = 0; k < sizeof synonyms / sizeof *synonyms; k++)
    if (*parser->cursor == *synonyms[k][1] && strcmp(token, synonyms[k][0]) == 0 &&
        AcceptLiteral(parser, synonyms[k][1]))
      return true;
  return false;
}

static PetscErrorCode RaiseUnexpectedToken(MfpParser *parser, const char *expected)
{
  const char *cursor = parser->cursor;

  PetscFunctionBegin;
  if (!*cursor) MfpParserRaiseError(parser, cursor, "expected %s, but the formula ends", expected);
  if (MfpGetNameLength(cursor) || isdigit((unsigned char)*cursor) || *cursor == '(')
    MfpParserRaiseError(parser, cursor, "expected an operator or %s; a product needs *", expected);
  if (*cursor & 0x80)
    MfpParserRaiseError(parser, cursor, "invalid character; type operators as + - * / ^ and '");
  MfpParserRaiseError(parser, cursor, "expected %s, not '%c'%s", expected, *cursor,
                      *cursor == ',' && !isdigit((unsigned char)cursor[1]) ? ""
                                                                           : MfpGetSyntaxHint(cursor, 1));
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpParserExpect(MfpParser *parser, const char *token)
{
  char expected[8];

  PetscFunctionBegin;
  snprintf(expected, sizeof expected, "'%s'", token);
  if (!MfpParserAccept(parser, token)) PetscCall(RaiseUnexpectedToken(parser, expected));
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpParserBroadcast(MfpParser *parser, const char *location, int count,
                                  const MfpValue operands[], MfpValue *result)
{
  int width = 1;

  PetscFunctionBegin;
  for (int k = 0; k < count; k++) {
    if (width > 1 && operands[k].width > 1 && operands[k].width != width)
      MfpParserRaiseError(parser, location, "vectors of %d and %d components cannot be combined", width,
                          operands[k].width);
    width = PetscMax(width, operands[k].width);
  }
  PetscCall(MfpValueCreate(parser->scope, width, result));
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode CreateScalar(MfpParser *parser, MfpExpr f, MfpValue *value)
{
  PetscFunctionBegin;
  PetscCall(MfpValueCreate(parser->scope, 1, value));
  value->items[0] = f;
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode ApplyBinary(MfpParser *parser, const char *location, MfpOp op, MfpValue a, MfpValue b,
                                  MfpValue *result)
{
  PetscFunctionBegin;
  PetscCall(MfpParserBroadcast(parser, location, 2, (MfpValue[]){a, b}, result));
  for (int k = 0; k < result->width; k++)
    result->items[k] =
        MfpBinary(parser->scope->graph, op, MfpValueGetComponent(a, k), MfpValueGetComponent(b, k));
  PetscFunctionReturn(PETSC_SUCCESS);
}

static const MfpValue zero = {1, (MfpExpr[]){MFP_ZERO}}, one = {1, (MfpExpr[]){MFP_ONE}};

static PetscErrorCode ApplyNot(MfpParser *parser, MfpValue *value)
{
  return ApplyBinary(parser, parser->cursor, MFP_EQUAL, *value, zero, value);
}

/// Rejects the text from `start` to the cursor if its value has a dependency outside `parser->allowed`.
static PetscErrorCode CheckDependencies(MfpParser *parser, const char *start, MfpValue value)
{
  static const struct {
    unsigned bits;
    const char *description;
  } kinds[] = {
      {MFP_ON_OTHER, "the other particle, which exists only inside pair() and in a graphon"},
      {MFP_ON_DRAWS, "a random draw, which only an initial law, a jump, a reset or a transport may contain"},
      {MFP_ON(MFP_CONTROL), "a control, which this formula cannot"},
      {MFP_ON(MFP_STATE), "a state, which this formula cannot"},
      {MFP_ON(MFP_TIME), "time, which this formula cannot"},
      {MFP_ON_POPULATION, "the population, which this formula cannot"},
      {~(unsigned)MFP_VARIES, "a variable that this formula cannot use"},
  };
  unsigned forbidden = 0;
  int length = (int)PetscMin(parser->cursor - start, 40);

  PetscFunctionBegin;
  for (int k = 0; k < value.width; k++) forbidden |= parser->scope->graph->nodes[value.items[k]].depends;
  forbidden &= ~parser->allowed;
  while (isspace((unsigned char)start[length - 1])) length--;
  for (size_t k = 0; k < sizeof kinds / sizeof *kinds; k++)
    if (forbidden & kinds[k].bits)
      MfpParserRaiseError(parser, start, "%.*s involves %s", length, start, kinds[k].description);
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode RaiseUnknownName(MfpParser *parser, const char *text, int length)
{
  const char *hint = MfpGetSyntaxHint(text, length);
  char identifier[64];
  MfpNearestMatch spelling = {.query = identifier};

  snprintf(identifier, sizeof identifier, "%.*s", length, text);
  for (const MfpName *name = parser->scope->first; name; name = name->next)
    MfpNearestMatchUpdate(&spelling, name->text);
  if (spelling.distance <= length / 3 && !*hint)
    return MfpEntryRaiseError(parser->scope->graph->comm, parser->entry, text,
                              "unknown name '%s'; did you mean '%s'?", identifier, spelling.nearest);
  return MfpEntryRaiseError(parser->scope->graph->comm, parser->entry, text, "unknown name '%s'%s",
                            identifier, hint);
}

/// Returns the built-in value of a name that the model does not define, or -1. A graphon has no states, so v
/// is the second label there even if it also names a state.
static MfpExpr GetBuiltinValue(const MfpParser *parser, const MfpName *name, const char *text, int length)
{
  MfpGraph *graph = parser->scope->graph;
  const bool in_graphon = parser->allowed == MFP_ON_GRAPHON;
  if (length == 1 && *text == 'v' && (!name || (!name->entry && in_graphon)))
    return MfpOther(graph, MfpVariable(graph, MFP_LABEL, 0));
  if (!name && length == 3 && strncmp(text, "inf", 3) == 0) return MfpConstant(graph, INFINITY);
  if (!name && length == 2 && strncmp(text, "\u03c0", 2) == 0) return MfpConstant(graph, PETSC_PI);
  return -1;
}

/// Replaces `name`, a level, by that of the finite state that it is compared with, if there is one.
static PetscErrorCode ResolveLevel(MfpParser *parser, const char *text, MfpName **name)
{
  const MfpNode *nodes = parser->scope->graph->nodes, *compared = &nodes[parser->compared];
  const MfpName *shared = *name;

  PetscFunctionBegin;
  if (compared->op == MFP_OTHER) compared = &nodes[compared->arg[0]];
  if (compared->op == MFP_VARIABLE && compared->role == MFP_STATE) {
    *name = MfpScopeFindLevel(parser->scope, compared->index, text, shared->length);
    if (!*name)
      MfpParserRaiseError(parser, text, "'%s' is not a level of the state that it is compared with",
                          shared->text);
  } else if (shared->is_ambiguous) {
    MfpParserRaiseError(parser, text, "'%s' is a different level in two states; use it only as in s == %s",
                        shared->text, shared->text);
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode ParseName(MfpParser *parser, const char *text, int length, MfpValue *value)
{
  MfpScope *scope = parser->scope;
  MfpName *name = MfpScopeFindName(scope, text, length);
  const MfpExpr builtin = GetBuiltinValue(parser, name, text, length);

  PetscFunctionBegin;
  if (builtin >= 0) PetscFunctionReturn(CreateScalar(parser, builtin, value));
  if (!name) PetscFunctionReturn(RaiseUnknownName(parser, text, length));
  if (name->is_level) PetscCall(ResolveLevel(parser, text, &name));
  if (name->is_being_parsed)
    MfpParserRaiseError(parser, text, "circular definition: '%s' is defined in terms of itself", name->text);
  if (name->value.width == 0) {
    name->is_being_parsed = true;
    const MfpParser inner = {
        .scope = scope, .parse_call = parser->parse_call, .entry = name->entry, .allowed = name->allowed};
    PetscCall(MfpParseFormulas(inner, 0, 1, &name->value));
    name->is_being_parsed = false;
  }
  *value = name->value;
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpParseList(MfpParser *parser, const char *closing, MfpValue *value)
{
  const int sample_width = parser->sample_width;
  MfpValue element, joined = {0};
  MfpPool scratch;

  PetscFunctionBegin;
  PetscCall(MfpPoolCreate(parser->scope->graph->pool, &scratch));
  parser->sample_width = 1;
  do {
    PetscCall(MfpParseExpression(parser, &element));
    if (joined.width + element.width > MFP_MAX_WIDTH)
      MfpParserRaiseError(parser, parser->cursor, "a vector has at most %d components", MFP_MAX_WIDTH);
    PetscCall(MfpGrowArray(scratch, joined.width + element.width, &joined.items));
    for (int k = 0; k < element.width; k++) joined.items[joined.width++] = element.items[k];
  } while (MfpParserAccept(parser, ","));
  parser->sample_width = sample_width;
  PetscCall(MfpParserExpect(parser, closing));
  PetscCall(MfpValueCreate(parser->scope, joined.width, value));
  PetscCall(PetscArraycpy(value->items, joined.items, joined.width));
  PetscCall(MfpPoolDestroy(&scratch));
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpParseArguments(MfpParser *parser, int min_count, int max_count, MfpParsedCall *call)
{
  PetscFunctionBegin;
  if (*parser->cursor != ')') {
    do PetscCall(MfpParseExpression(parser, &call->arguments[call->count++]));
    while (call->count < MFP_MAX_ARGUMENT_COUNT && MfpParserAccept(parser, ","));
  }
  PetscCall(MfpParserExpect(parser, ")"));
  if (min_count == max_count && call->count != min_count)
    MfpParserRaiseError(parser, call->name, "%.*s takes %d argument%s, not %d", call->length, call->name,
                        min_count, min_count == 1 ? "" : "s", call->count);
  if (call->count < min_count || call->count > max_count)
    MfpParserRaiseError(parser, call->name, "%.*s takes %d to %d arguments, not %d", call->length, call->name,
                        min_count, max_count, call->count);
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode ParsePrimary(MfpParser *parser, MfpValue *value)
{
  const char *start = parser->cursor;
  const int length = MfpGetNameLength(start);

  PetscFunctionBegin;
  if (length) {
    MfpParserAdvance(parser, length);
    if (MfpParserAccept(parser, "("))
      PetscCall(parser->parse_call(parser, &(MfpParsedCall){.name = start, .length = length}, value));
    else PetscCall(ParseName(parser, start, length, value));
  } else if (MfpParserAccept(parser, "(")) {
    PetscCall(MfpParseExpression(parser, value));
    PetscCall(MfpParserExpect(parser, ")"));
  } else if (MfpParserAccept(parser, "[")) {
    PetscCall(MfpParseList(parser, "]", value));
  } else if (isdigit((unsigned char)start[*start == '.'])) {
    char *end;
    const double number = strtod(start, &end);
    if (isinf(number)) MfpParserRaiseError(parser, start, "this number is too large");
    MfpParserAdvance(parser, end - start);
    PetscCall(CreateScalar(parser, MfpConstant(parser->scope->graph, number), value));
  } else {
    PetscCall(RaiseUnexpectedToken(parser, "a number, a name or '('"));
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// Parses a component index, after the opening bracket.
static PetscErrorCode ParseComponent(MfpParser *parser, MfpValue *value)
{
  const char *start = parser->cursor;
  MfpValue index;

  PetscFunctionBegin;
  PetscCall(MfpParseExpression(parser, &index));
  PetscCall(MfpParserExpect(parser, "]"));
  const MfpNode node = parser->scope->graph->nodes[index.items[0]];
  if (index.width > 1 || node.op != MFP_CONSTANT || node.value != floor(node.value) || node.value < 0 ||
      node.value >= value->width)
    MfpParserRaiseError(parser, start, "the component index must be an integer from 0 to %d",
                        value->width - 1);
  *value = (MfpValue){1, value->items + (int)node.value};
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode ApplyPrime(MfpParser *parser, const char *location, MfpValue *value)
{
  const MfpValue operand = *value;

  PetscFunctionBegin;
  PetscCall(MfpValueCreate(parser->scope, operand.width, value));
  for (int k = 0; k < operand.width; k++) {
    if (MfpDepends(parser->scope->graph, operand.items[k], MFP_ON_OTHER))
      MfpParserRaiseError(parser, location,
                          "this already involves the other particle, and cannot take a prime");
    value->items[k] = MfpOther(parser->scope->graph, operand.items[k]);
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode ParsePostfix(MfpParser *parser, MfpValue *value)
{
  const char *start = parser->cursor;

  PetscFunctionBegin;
  PetscCall(ParsePrimary(parser, value));
  for (const char *location = parser->cursor;; location = parser->cursor) {
    if (MfpParserAccept(parser, "'")) PetscCall(ApplyPrime(parser, location, value));
    else if (MfpParserAccept(parser, "[")) PetscCall(ParseComponent(parser, value));
    else break;
  }
  PetscCall(CheckDependencies(parser, start, *value));
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// Parses unary operators and powers. Every recursion of the grammar passes here, so it limits the depth.
static PetscErrorCode ParseFactor(MfpParser *parser, MfpValue *value)
{
  const char *location = parser->cursor;
  MfpValue exponent;

  PetscFunctionBegin;
  if (++parser->scope->depth > MAX_DEPTH)
    MfpParserRaiseError(parser, location, "formulas and their abbreviations may be nested at most %d deep",
                        MAX_DEPTH);
  if (MfpParserAccept(parser, "-") || MfpParserAccept(parser, "+") || MfpParserAccept(parser, "!")) {
    PetscCall(ParseFactor(parser, value));
    if (*location != '+')
      PetscCall(
          ApplyBinary(parser, location, *location == '!' ? MFP_EQUAL : MFP_SUBTRACT, zero, *value, value));
  } else {
    PetscCall(ParsePostfix(parser, value));
    location = parser->cursor;
    if (MfpParserAccept(parser, "\u00b2")) {
      PetscCall(ApplyBinary(parser, location, MFP_MULTIPLY, *value, *value, value));
    } else if (MfpParserAccept(parser, "^")) {
      PetscCall(ParseFactor(parser, &exponent));
      PetscCall(ApplyBinary(parser, location, MFP_POWER, *value, exponent, value));
    }
  }
  parser->scope->depth--;
  PetscFunctionReturn(PETSC_SUCCESS);
}

typedef enum { OR, AND, COMPARISON, SUM, PRODUCT, FACTOR } PrecedenceLevel;

typedef struct {
  const char *token;
  PrecedenceLevel level;
  MfpOp op;
  bool swapped, negated;
} InfixOperator;

/// Consumes and returns the next operator if it has this precedence level.
static const InfixOperator *AcceptOperator(MfpParser *parser, PrecedenceLevel level)
{
  static const InfixOperator operators[] = {
      {"||", OR, MFP_MIN, .negated = true},
      {"&&", AND, MFP_MAX, .negated = true},
      {"<=", COMPARISON, MFP_LESS_EQUAL},
      {">=", COMPARISON, MFP_LESS_EQUAL, .swapped = true},
      {"<", COMPARISON, MFP_LESS},
      {">", COMPARISON, MFP_LESS, .swapped = true},
      {"==", COMPARISON, MFP_EQUAL},
      {"!=", COMPARISON, MFP_EQUAL, .negated = true},
      {"+", SUM, MFP_ADD},
      {"-", SUM, MFP_SUBTRACT},
      {"*", PRODUCT, MFP_MULTIPLY},
      {"/", PRODUCT, MFP_DIVIDE},
  };
  for (size_t k = 0; k < sizeof operators / sizeof *operators; k++)
    if (operators[k].level == level && MfpParserAccept(parser, operators[k].token)) return &operators[k];
  return nullptr;
}

static PetscErrorCode ApplyOperator(MfpParser *parser, const char *location, const InfixOperator *infix,
                                    MfpValue a, MfpValue b, MfpValue *result)
{
  PetscFunctionBegin;
  if (infix->level <= AND) { // by De Morgan's laws, which make any nonzero value true
    PetscCall(ApplyNot(parser, &a));
    PetscCall(ApplyNot(parser, &b));
  }
  if (infix->op == MFP_DIVIDE && a.width > b.width) { // one division serves a whole vector
    PetscCall(ApplyBinary(parser, location, MFP_DIVIDE, one, b, &b));
    PetscFunctionReturn(ApplyBinary(parser, location, MFP_MULTIPLY, a, b, result));
  }
  PetscCall(ApplyBinary(parser, location, infix->op, infix->swapped ? b : a, infix->swapped ? a : b, result));
  if (infix->negated) PetscCall(ApplyNot(parser, result));
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// Returns whether a name comes next that is not the start of a call.
static bool IsAtBareName(const MfpParser *parser)
{
  const int length = MfpGetNameLength(parser->cursor);
  return length && parser->cursor[length] != '(';
}

static PetscErrorCode ParseLevel(MfpParser *parser, PrecedenceLevel level, MfpValue *value)
{
  MfpValue left, right, link;

  if (level == FACTOR) return ParseFactor(parser, value);
  PetscFunctionBegin;
  PetscCall(ParseLevel(parser, level + 1, value));
  left = *value;
  for (bool first = true;; first = false, left = right) {
    const char *location = parser->cursor;
    const InfixOperator *infix = AcceptOperator(parser, level);
    if (!infix) break;
    if (level == COMPARISON && IsAtBareName(parser)) parser->compared = left.items[0];
    PetscCall(ParseLevel(parser, level + 1, &right));
    parser->compared = MFP_ZERO;
    if (level == COMPARISON && !first) { // a < b < c is (a < b) && (b < c), as in mathematics
      PetscCall(ApplyOperator(parser, location, infix, left, right, &link));
      PetscCall(ApplyBinary(parser, location, MFP_MIN, *value, link, value));
    } else {
      PetscCall(ApplyOperator(parser, location, infix, *value, right, value));
    }
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpParseExpression(MfpParser *parser, MfpValue *value)
{
  return ParseLevel(parser, OR, value);
}

/// Broadcasts a parsed formula to `width`, and rejects a NaN constant.
static PetscErrorCode FinalizeValue(MfpParser *parser, const char *start, int width, MfpValue *value)
{
  const MfpValue parsed = *value;

  PetscFunctionBegin;
  for (int k = 0; k < parsed.width; k++)
    if (isnan(parser->scope->graph->nodes[parsed.items[k]].value))
      MfpParserRaiseError(parser, start, "the value is not a number");
  if (width == 0 || parsed.width == width) PetscFunctionReturn(PETSC_SUCCESS);
  if (width == 1)
    MfpParserRaiseError(parser, start,
                        "this is a vector of %d components, where one number is needed; use sum() or [k]",
                        parsed.width);
  if (parsed.width > 1)
    MfpParserRaiseError(parser, start, "this has %d components, where %d are needed", parsed.width, width);
  PetscCall(MfpValueCreate(parser->scope, width, value));
  for (int k = 0; k < width; k++) value->items[k] = parsed.items[0];
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpParseFormulas(MfpParser parser, int width, int count, MfpValue values[])
{
  PetscFunctionBegin;
  parser.cursor = parser.entry->value;
  parser.sample_width = PetscMax(width, 1);
  MfpParserAdvance(&parser, 0);
  for (int k = 0; k < count; k++) {
    if (k) PetscCall(MfpParserExpect(&parser, ","));
    const char *start = parser.cursor;
    PetscCall(MfpParseExpression(&parser, &values[k]));
    PetscCall(FinalizeValue(&parser, start, width, &values[k]));
  }
  if (*parser.cursor) PetscCall(RaiseUnexpectedToken(&parser, "the end of the formula"));
  PetscCall(MfpGraphCheck(parser.scope->graph));
  PetscFunctionReturn(PETSC_SUCCESS);
}
