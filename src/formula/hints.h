/// Hints for notation from papers or other languages that formulas do not accept.
#pragma once

/// Returns a hint that begins with "; " for the token of `length` bytes at `text`, or "".
const char *MfpGetSyntaxHint(const char *text, int length);
