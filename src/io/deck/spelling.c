#include "io/deck/spelling.h"

#include <ctype.h>
#include <string.h>

#include "base/error.h"

enum { MAX_NAME_LENGTH = 48 };

static bool IsEqualIgnoringCase(char a, char b)
{
  return tolower((unsigned char)a) == tolower((unsigned char)b);
}

/// Counts insertions, deletions, substitutions and transpositions of adjacent characters.
static int ComputeEditDistance(const char *a, const char *b)
{
  const int m = (int)strnlen(a, MAX_NAME_LENGTH), n = (int)strnlen(b, MAX_NAME_LENGTH);
  int edits[MAX_NAME_LENGTH + 1][MAX_NAME_LENGTH + 1];

  for (int j = 0; j <= n; j++) edits[0][j] = j;
  for (int i = 1; i <= m; i++) {
    edits[i][0] = i;
    for (int j = 1; j <= n; j++) {
      int min_edits = PetscMin(edits[i - 1][j], edits[i][j - 1]) + 1;
      min_edits = PetscMin(min_edits, edits[i - 1][j - 1] + !IsEqualIgnoringCase(a[i - 1], b[j - 1]));
      if (i > 1 && j > 1 && IsEqualIgnoringCase(a[i - 1], b[j - 2]) &&
          IsEqualIgnoringCase(a[i - 2], b[j - 1]))
        min_edits = PetscMin(min_edits, edits[i - 2][j - 2] + 1);
      edits[i][j] = min_edits;
    }
  }
  return edits[m][n];
}

void MfpNearestMatchUpdate(MfpNearestMatch *match, const char *name)
{
  int distance = ComputeEditDistance(match->query, name);
  const bool is_abbreviation = strlen(match->query) >= 3 && strcasestr(name, match->query);
  if (is_abbreviation) distance = PetscMin(distance, 2);
  if (match->nearest && distance >= match->distance) return;
  match->nearest = name;
  match->distance = distance;
}
