/// Whitespace and quotation marks, including the Unicode variants that word processors and web pages insert.
#include <string.h>
#include <utf8proc.h>

#include "io/deck/private.h"

static int MatchPrefix(const char *text, const char *const *prefixes)
{
  for (; *prefixes; prefixes++)
    if (**prefixes == *text && strncmp(text, *prefixes, strlen(*prefixes)) == 0)
      return (int)strlen(*prefixes);
  return 0;
}

int MfpGetWhitespaceLength(const char *text)
{
  utf8proc_int32_t code_point;
  const int length = *text & 0x80 ? (int)utf8proc_iterate((const utf8proc_uint8_t *)text,
                                                          (utf8proc_ssize_t)strnlen(text, 4), &code_point)
                                  : 0;
  if (length > 0 && utf8proc_category(code_point) == UTF8PROC_CATEGORY_ZS) return length;
  return MatchPrefix(text, (const char *[]){" ", "\t", "\f", "\u200b", "\ufeff", nullptr});
}

int MfpGetQuoteLength(const char *text)
{
  return MatchPrefix(text, (const char *[]){"\"", "'", "\u201c", "\u201d", "\u2018", "\u2019", nullptr});
}

const char *MfpFindClosingQuote(const char *text)
{
  if (*text == '\'') return strchr(text + 1, '\'');
  if (*text != '"') return strstr(text + 3, strncmp(text, "\u201c", 3) < 0 ? "\u2019" : "\u201d");
  const char *end = strchr(text + 1, '"');
  while (end && end[1] == '"') end = strchr(end + 2, '"');
  return end;
}

PetscErrorCode MfpCopyTrimmed(MfpPool pool, const char *start, const char *end, const char **text)
{
  while (start < end && MfpGetWhitespaceLength(start)) start += MfpGetWhitespaceLength(start);
  const char *last = start;
  for (const char *c = start; c < end;) {
    const int whitespace_length = MfpGetWhitespaceLength(c);
    c += whitespace_length ? whitespace_length : 1;
    if (!whitespace_length) last = c;
  }
  return MfpFormatString(pool, text, "%.*s", (int)(last - start), start);
}
