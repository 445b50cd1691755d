/// Formats formulas as text, for messages.
#include <stdarg.h>

#include "formula/parser.h"

enum { MAX_LENGTH = 100 };

/// Operator precedence levels.
enum { LOWEST_PRECEDENCE, COMPARISON, SUM, PRODUCT, UNARY, HIGHEST_PRECEDENCE };

typedef struct {
  const MfpScope *scope;
  int length, depth;
  char text[MAX_LENGTH + 1];
} ExpressionWriter;

__attribute__((format(printf, 2, 3))) static void AppendText(ExpressionWriter *writer, const char *format,
                                                             ...)
{
  va_list arguments;
  if (writer->length > MAX_LENGTH) return;
  va_start(arguments, format);
  writer->length +=
      vsnprintf(writer->text + writer->length, sizeof writer->text - writer->length, format, arguments);
  va_end(arguments);
}

/// Writes the deck's name of `f`, if it is a variable or a graphon.
static bool WriteName(ExpressionWriter *writer, MfpExpr f)
{
  const MfpNode *node = &writer->scope->graph->nodes[f];
  const bool graphon =
      node->op != MFP_OTHER && (node->depends & MFP_ON_OTHER) && !(node->depends & MFP_ON(MFP_STATE));
  if (node->op != MFP_VARIABLE && node->op != MFP_LOOKUP && !graphon) return false;
  for (const MfpName *name = writer->scope->first; name; name = name->next) {
    for (int k = 0; k < name->value.width; k++) {
      if (name->value.items[k] != f) continue;
      AppendText(writer, "%s", name->text);
      if (name->value.width > 1) AppendText(writer, "[%d]", k);
      return true;
    }
  }
  return false;
}

static void WriteFormula(ExpressionWriter *writer, MfpExpr f, int precedence);

static void WriteCall(ExpressionWriter *writer, const char *name, int count, const MfpExpr arguments[])
{
  AppendText(writer, "%s(", name);
  for (int k = 0; k < count; k++) {
    if (k) AppendText(writer, ", ");
    WriteFormula(writer, arguments[k], LOWEST_PRECEDENCE);
  }
  AppendText(writer, ")");
}

static bool WriteInfix(ExpressionWriter *writer, const MfpNode *node, int precedence)
{
  static const struct {
    const char *symbol;
    int precedence;
  } infixes[MFP_OP_COUNT] = {
      [MFP_ADD] = {" + ", SUM},
      [MFP_SUBTRACT] = {" - ", SUM},
      [MFP_MULTIPLY] = {"*", PRODUCT},
      [MFP_DIVIDE] = {"/", PRODUCT},
      [MFP_GUARDED_MULTIPLY] = {"*", PRODUCT},
      [MFP_NEGATE] = {"-", UNARY},
      [MFP_LESS] = {" < ", COMPARISON},
      [MFP_LESS_EQUAL] = {" <= ", COMPARISON},
      [MFP_EQUAL] = {" == ", COMPARISON},
  };
  const int node_precedence = infixes[node->op].precedence;
  if (!infixes[node->op].symbol) return false;
  if (node_precedence < precedence) AppendText(writer, "(");
  if (node->op != MFP_NEGATE)
    WriteFormula(writer, node->arg[0], node_precedence + (node_precedence == COMPARISON));
  AppendText(writer, "%s", infixes[node->op].symbol);
  WriteFormula(writer, node->arg[node->op != MFP_NEGATE],
               node_precedence + (node->op != MFP_ADD && node->op != MFP_MULTIPLY));
  if (node_precedence < precedence) AppendText(writer, ")");
  return true;
}

static void WriteOperation(ExpressionWriter *writer, const MfpNode *node)
{
  switch (node->op) {
  case MFP_CONSTANT: AppendText(writer, "%g", node->value); break;
  case MFP_VARIABLE:
    AppendText(writer, "%s",
               !(node->depends & MFP_ON_DRAWS)                               ? "?"
               : node->role == MFP_NORMAL || node->role == MFP_COMMON_NORMAL ? "normal()"
                                                                             : "uniform()");
    break;
  case MFP_LOOKUP: AppendText(writer, "%s(...)", node->arg[1] == MFP_ZERO ? "table" : "network"); break;
  case MFP_OTHER:
    WriteFormula(writer, node->arg[0], HIGHEST_PRECEDENCE);
    AppendText(writer, "'");
    break;
  case MFP_MEAN:
    if (node->graphon == MFP_ONE) WriteCall(writer, "mean", 1, node->arg);
    else WriteCall(writer, "mean", 2, (MfpExpr[]){node->graphon, node->arg[0]});
    break;
  case MFP_CALL: WriteCall(writer, node->callback->name, node->operand_count, node->arg); break;
  case MFP_RESULT:
    WriteFormula(writer, node->arg[0], HIGHEST_PRECEDENCE);
    if (MfpGetResultCount(&writer->scope->graph->nodes[node->arg[0]]) > 1)
      AppendText(writer, "[%d]", node->index);
    break;
  case MFP_PAIR: WriteCall(writer, "pair", 1, node->arg); break;
  default: WriteCall(writer, mfp_op_info[node->op].name, node->operand_count, node->arg);
  }
}

/// Writes `f`, in parentheses if its precedence is lower than `precedence`.
static void WriteFormula(ExpressionWriter *writer, MfpExpr f, int precedence)
{
  const MfpNode *node = &writer->scope->graph->nodes[f];
  if (writer->length > MAX_LENGTH) return;
  if (++writer->depth > MAX_LENGTH) AppendText(writer, "...");
  else if (!WriteName(writer, f) && !WriteInfix(writer, node, precedence)) WriteOperation(writer, node);
  writer->depth--;
}

PetscErrorCode MfpScopeFormatExpression(const MfpScope *scope, MfpExpr f, const char **text)
{
  ExpressionWriter writer = {scope};
  WriteFormula(&writer, f, LOWEST_PRECEDENCE);
  return MfpFormatString(scope->graph->pool, text, "%s%s", writer.text,
                         writer.length > MAX_LENGTH ? "..." : "");
}
