// Reads the edge lists of NetworkX, whose nodes and attributes are Python literals:
//
//   ann bob {'weight': np.float64(2.5), 'year': 2020}
//   (0, 0) (0, 1) {}
#include "io/network/readers.h"

#include "io/text/number.h"

#include <string.h>

// Returns the first of `characters` that lies outside brackets, or the end of `text`. Quotes matter only with
// `has_strings` or within brackets, since a bare node such as O'Brien may hold one.
static char *FindOutsideBrackets(char *text, const char *characters, bool has_strings)
{
  char quote = 0;
  for (int depth = 0; *text && (depth > 0 || quote || !strchr(characters, *text)); text++) {
    if (quote && *text == '\\' && text[1]) text++;
    else if (quote) quote = (char)(*text == quote ? 0 : quote);
    else if ((has_strings || depth > 0) && (*text == '\'' || *text == '"')) quote = *text;
    else depth += (strchr("([{", *text) != nullptr) - (depth > 0 && strchr(")]}", *text));
  }
  return text;
}

// Parses a number, which NumPy may wrap as in np.float64(2.5).
static PetscErrorCode ParseWeight(const MfpSource *source, char *text, double *weight)
{
  PetscFunctionBegin;
  text = MfpStringTrim(text);
  const bool is_wrapped = !strncmp(text, "np.", 3) && strchr(text, '(');
  const char *end = MfpNumberScan(is_wrapped ? strchr(text, '(') + 1 : text, weight);
  MfpCheckAt(end && !strcmp(end, is_wrapped ? ")" : ""), source, "the weight \"%.60s\" is not a number",
             text);
  PetscFunctionReturn(PETSC_SUCCESS);
}

// `text` follows the dictionary's opening brace.
static PetscErrorCode ParseAttributes(const MfpSource *source, char *text, MfpEdgeList *list, double *weight)
{
  PetscFunctionBegin;
  for (char terminator = ','; terminator == ',';) {
    char *item = text + strspn(text, " "), *end = FindOutsideBrackets(item, ",}", true);
    terminator = *end;
    MfpCheckAt(terminator == ',' || (terminator && !end[1 + strspn(end + 1, "\" \t")]), source,
               "expected one dictionary of attributes at the end of the line");
    *end = '\0', text = end + 1;
    char *colon = FindOutsideBrackets(item, ":", true);
    if (!*colon || list->ignores_weights) continue;
    *colon = '\0';
    if (!MfpWordIsInList(item, "'weight'|\"weight\"|\"\"weight\"\"")) continue;
    PetscCall(ParseWeight(source, colon + 1, weight));
    list->weighted = true;
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

static char *RemoveQuotes(char *field)
{
  const size_t length = strlen(field);
  if (length < 2 || *field != '"' || field[length - 1] != '"') return field;
  field[length - 1] = '\0';
  return field + 1;
}

static PetscErrorCode ReadEdgeLine(const MfpSource *source, char *line, MfpEdgeList *list)
{
  char *attributes = FindOutsideBrackets(line, "{", false), *fields[4];
  const bool has_attributes = *attributes;
  double weight = 1;
  int count = 0;

  PetscFunctionBegin;
  if (has_attributes) PetscCall(ParseAttributes(source, attributes + 1, list, &weight));
  attributes -= has_attributes && attributes > line && attributes[-1] == '"';
  *attributes = '\0';
  const char delimiter[] = {*FindOutsideBrackets(line, "\t,;|", false), '\0'};
  for (char *field = line; *field && count < 4;) {
    char *end = FindOutsideBrackets(field, *delimiter ? delimiter : " ", *field == '"');
    const bool is_last = !*end;
    *end = '\0';
    fields[count] = RemoveQuotes(MfpStringTrim(field));
    count += *fields[count] != '\0';
    field = end + !is_last;
  }
  if (!list->edge_count && !has_attributes && count >= 2 && MfpAreEdgeColumnNames(fields[0], fields[1]))
    PetscFunctionReturn(PETSC_SUCCESS);
  MfpCheckAt(
      count == 2 || (count == 3 && !has_attributes), source,
      "expected two nodes and their attributes; if a node's name contains the delimiter, write the file "
      "with another, such as a tab");
  if (count == 3 && !list->ignores_weights) {
    PetscCall(ParseWeight(source, fields[2], &weight));
    list->weighted = true;
  }
  PetscCall(MfpEdgeListAddNamed(list, (MfpLocation){source->path, source->line}, fields[0], fields[1], weight,
                                false));
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpEdgeListReadNetworkx(MfpSource *source, MfpEdgeList *list)
{
  char *line;

  PetscFunctionBegin;
  for (;;) {
    PetscCall(MfpSourceReadLine(source, &line));
    if (!line) PetscFunctionReturn(PETSC_SUCCESS);
    line = MfpStringTrim(line);
    if (*line && *line != '#' && *line != '%') PetscCall(ReadEdgeLine(source, line, list));
  }
}
