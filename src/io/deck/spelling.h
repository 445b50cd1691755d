/// Tolerates how users type: Unicode spaces, and misspelled names.
#pragma once

/// Returns the byte length of the whitespace character that starts `text`, or 0.
int MfpGetWhitespaceLength(const char *text);

/// Initialize with `{.query = name}`, and call MfpNearestMatchUpdate with every valid name.
typedef struct {
  const char *query;
  const char *nearest; ///< the nearest candidate so far
  int distance;        ///< case-insensitive edit distance from `query` to `nearest`
} MfpNearestMatch;

void MfpNearestMatchUpdate(MfpNearestMatch *match, const char *name);
