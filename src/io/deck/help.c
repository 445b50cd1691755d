#include "io/deck/help.h"

#include <string.h>

#include "io/deck/private.h"

enum { LINE_WIDTH = 100, INDENT_WIDTH = 6 };

static void PrintWrapped(FILE *out, const char *text)
{
  while (*text) {
    int length = (int)strcspn(text, "\n");
    const char *space =
        length > LINE_WIDTH - INDENT_WIDTH ? memrchr(text, ' ', LINE_WIDTH - INDENT_WIDTH) : nullptr;
    if (space) length = (int)(space - text);
    fprintf(out, "%*s%.*s\n", INDENT_WIDTH, "", length, text);
    text += length + (text[length] != '\0');
  }
}

void MfpSectionPrintHelp(FILE *out, const MfpSection *section)
{
  char valid_values[512];

  fprintf(out, "[%s]  %s\n", section->name, section->help);
  for (const MfpKey *key = section->keys; key && key->name; key++) {
    fprintf(out, "  %s = %s\n", key->name, key->default_value);
    PrintWrapped(out, key->help);
    MfpKeyDescribe(key, valid_values, sizeof valid_values);
    if (key->type < MFP_KEY_TEXT) fprintf(out, "%*s(%s)\n", INDENT_WIDTH, "", valid_values);
  }
  if (!section->formulas) return;
  fputs("  NAME = FORMULA\n", out);
  PrintWrapped(out, section->formulas);
}

/// Escapes characters that would end a table cell, or be parsed as markup outside a code span.
static void PrintCell(FILE *out, const char *text)
{
  for (bool in_code_span = false; *text; text++) {
    if (*text == '`') in_code_span = !in_code_span;
    if (*text == '|' || (!in_code_span && strchr("*<", *text))) fputc('\\', out);
    fputc(*text == '\n' ? ' ' : *text, out);
  }
  fputs(" |", out);
}

void MfpSectionPrintMarkdown(FILE *out, const MfpSection *section)
{
  char valid_values[512];

  fprintf(out, "\n## [%s]\n\nAbout %s.\n\n| Key | Default | Meaning | Accepts |\n|---|---|---|---|\n",
          section->name, section->help);
  for (const MfpKey *key = section->keys; key && key->name; key++) {
    const char *backtick = *key->default_value ? "`" : "";
    fprintf(out, "| `%s`%s | %s%s%s | ", key->name, key->excluded_from_run_hash ? " †" : "", backtick,
            key->default_value, backtick);
    PrintCell(out, key->help);
    MfpKeyDescribe(key, valid_values, sizeof valid_values);
    fprintf(out, " %s |\n", valid_values);
  }
  if (!section->formulas) return;
  fputs("| any other name | | ", out);
  PrintCell(out, section->formulas);
  fputs(" a [formula](formulas.md) |\n", out);
}
