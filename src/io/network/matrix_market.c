// Matrix Market files: coordinate or array; real, integer or pattern; general, symmetric or skew-symmetric.
#include "io/network/readers.h"

#include "io/limits.h"
#include "io/text/number.h"

#include <string.h>

typedef struct {
  bool dense, pattern;
  int symmetry_sign; // the factor of an entry's transpose; 0 for a general matrix
} MatrixMarketHeader;

static PetscErrorCode ReadBanner(MfpSource *source, MatrixMarketHeader *header)
{
  char *line, object[24], format[24], field[24], symmetry[24] = "general";

  PetscFunctionBegin;
  do PetscCall(MfpSourceReadLine(source, &line));
  while (!strcasestr(line, "%MatrixMarket"));
  const int field_count =
      sscanf(strcasestr(line, "%MatrixMarket"), "%*s %23s %23s %23s %23s", object, format, field, symmetry);
  MfpCheckAt(field_count >= 3 && MfpWordIsInList(object, "matrix") &&
                 MfpWordIsInList(format, "coordinate|array") &&
                 MfpWordIsInList(field, "real|double|integer|unsigned-integer|pattern") &&
                 MfpWordIsInList(symmetry, "general|symmetric|skew-symmetric"),
             source,
             "expected \"%%%%MatrixMarket matrix coordinate|array real|integer|pattern "
             "general|symmetric|skew-symmetric\"");
  *header = (MatrixMarketHeader){MfpWordIsInList(format, "array"), MfpWordIsInList(field, "pattern"),
                                 MfpWordIsInList(symmetry, "symmetric") -
                                     MfpWordIsInList(symmetry, "skew-symmetric")};
  MfpCheckAt(!header->dense || !header->pattern, source, "an array cannot be a pattern");
  PetscFunctionReturn(PETSC_SUCCESS);
}

// Reads the next non-comment line, which must contain `count` numbers.
static PetscErrorCode ReadNumbers(MfpSource *source, int count, double *numbers, bool *found)
{
  char *line;

  PetscFunctionBegin;
  do {
    PetscCall(MfpSourceReadLine(source, &line));
    if (line) line += strspn(line, " \t");
  } while (line && (!*line || *line == '%'));
  if (!(*found = line != nullptr)) PetscFunctionReturn(PETSC_SUCCESS);
  const char *p = line;
  for (int k = 0; k < count && p; k++) {
    p = MfpNumberScan(p, &numbers[k]);
    if (p && *p && *p != ' ' && *p != '\t') p = nullptr;
    while (p && (*p == ' ' || *p == '\t')) p++;
  }
  MfpCheckAt(p && !*p, source, "expected %d number%s, and found \"%.60s\"", count, count == 1 ? "" : "s",
             line);
  PetscFunctionReturn(PETSC_SUCCESS);
}

static bool IsIntegerInRange(double number, double min_value, double max_value)
{
  return number >= min_value && number <= max_value && number == floor(number);
}

static PetscErrorCode ReadSize(MfpSource *source, MatrixMarketHeader header, int *node_count,
                               int64_t *entry_count)
{
  double size[3] = {0};
  bool found;

  PetscFunctionBegin;
  PetscCall(ReadNumbers(source, header.dense ? 2 : 3, size, &found));
  MfpCheckAt(found && IsIntegerInRange(size[0], 1, INFINITY) && IsIntegerInRange(size[2], 0, 1e18), source,
             "expected the matrix's size");
  MfpCheckAt(size[0] == size[1], source, "the matrix is %.0f x %.9g, and a network's is square", size[0],
             size[1]);
  MfpCheckAt(size[0] <= MFP_MAX_NETWORK_NODE_COUNT, source, "%.0f nodes are over the limit of %d", size[0],
             MFP_MAX_NETWORK_NODE_COUNT);
  const int64_t n = *node_count = (int)size[0];
  *entry_count = !header.dense          ? (int64_t)size[2]
                 : header.symmetry_sign ? n * (n + header.symmetry_sign) / 2
                                        : n * n;
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpEdgeListReadMatrixMarket(MfpSource *source, MfpEdgeList *list)
{
  MatrixMarketHeader header;
  int64_t entry_count;
  int triangle_mask = 0; // bit 0: entries below the diagonal; bit 1: above
  bool found;

  PetscFunctionBegin;
  PetscCall(ReadBanner(source, &header));
  PetscCall(ReadSize(source, header, &list->node_count, &entry_count));
  list->weighted = !header.pattern;
  double entry[3] = {1 + (header.symmetry_sign < 0), 1, 1}; // row, column and weight
  for (int64_t k = 0;; k++) {
    PetscCall(ReadNumbers(source,
                          header.dense     ? 1
                          : header.pattern ? 2
                                           : 3,
                          header.dense ? entry + 2 : entry, &found));
    MfpCheckAt(found == (k < entry_count), source,
               "the file has %s entries than the %" PRId64 " that it declares", found ? "more" : "fewer",
               entry_count);
    if (!found) break;
    MfpCheckAt(IsIntegerInRange(entry[0], 1, list->node_count) &&
                   IsIntegerInRange(entry[1], 1, list->node_count),
               source, "row %.9g, column %.9g is outside 1 to %d", entry[0], entry[1], list->node_count);
    const MfpEdge edge = {(int)entry[0] - 1, (int)entry[1] - 1, entry[2]};
    triangle_mask |= (edge.row > edge.column) + 2 * (edge.row < edge.column);
    MfpCheckAt(!header.symmetry_sign || triangle_mask != 3, source,
               "a symmetric matrix lists one side of its diagonal, and this has both; declare it general");
    if (edge.weight != 0) PetscCall(MfpEdgeListAppend(list, edge));
    if (edge.weight != 0 && header.symmetry_sign && edge.row != edge.column)
      PetscCall(
          MfpEdgeListAppend(list, (MfpEdge){edge.column, edge.row, header.symmetry_sign * edge.weight}));
    if (header.dense && ++entry[0] > list->node_count)
      entry[1]++, entry[0] = header.symmetry_sign ? entry[1] + (header.symmetry_sign < 0) : 1;
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}
