/// Renders settings as text.
#include <stdlib.h>
#include <string.h>

#include "io/deck/private.h"

static void PrintItem(FILE *out, const char *item, const char *special_characters, bool base_name_only)
{
  if (base_name_only && strrchr(item, '/')) item = strrchr(item, '/') + 1;
  const size_t length = strlen(item);
  bool is_unquoted =
      !strpbrk(item, special_characters) && !MfpGetQuoteLength(item) && !MfpGetWhitespaceLength(item);
  for (size_t tail = 1; tail <= 3 && tail <= length; tail++)
    if (MfpGetWhitespaceLength(item + length - tail) == (int)tail) is_unquoted = false;
  if (!is_unquoted) fputc('"', out);
  for (const char *c = item; *c; c++) {
    if (!is_unquoted && *c == '"') fputc('"', out);
    fputc(*c, out);
  }
  if (!is_unquoted) fputc('"', out);
}

static void PrintReal(FILE *out, double value)
{
  char text[32];
  snprintf(text, sizeof text, "%.15g", value);
  if (strtod(text, nullptr) != value) snprintf(text, sizeof text, "%.17g", value);
  fputs(text, out);
}

/// Returns the file that the quoted string at `text` references, if MfpDeckLocateFile resolved one.
static const MfpFileReference *FindFileReference(const MfpSetting *setting, const char *text)
{
  const int quote_length = MfpGetQuoteLength(text);
  for (const MfpFileReference *file = setting->files; quote_length && file; file = file->next) {
    const size_t length = strlen(file->file_name);
    if (strncmp(text + quote_length, file->file_name, length) == 0 &&
        MfpGetQuoteLength(text + quote_length + length))
      return file;
  }
  return nullptr;
}

static void PrintFormula(FILE *out, const MfpSetting *setting, bool compact)
{
  for (const char *c = setting->entry.value; *c;) {
    const MfpFileReference *file = FindFileReference(setting, c);
    if (file) {
      fprintf(out, "\"%s\"", compact && strrchr(file->path, '/') ? strrchr(file->path, '/') + 1 : file->path);
      c += MfpGetQuoteLength(c) + strlen(file->file_name);
      c += MfpGetQuoteLength(c);
    } else {
      if (!compact || !MfpGetWhitespaceLength(c)) fputc(*c, out);
      c += compact ? PetscMax(1, MfpGetWhitespaceLength(c)) : 1;
    }
  }
}

/// The `compact` form omits directories and insignificant whitespace.
static void PrintValue(FILE *out, const MfpSetting *setting, bool compact)
{
  const MfpSettingValue *value = &setting->value;
  const MfpKeyType type = setting->key->type;

  if (MfpSettingIsAutomatic(setting)) {
    fputs(setting->key->default_value, out);
  } else if (type == MFP_KEY_INTEGER) {
    fprintf(out, "%" PRId64, value->integer);
  } else if (type == MFP_KEY_DURATION && isinf(value->real)) {
    fputs("never", out);
  } else if (type == MFP_KEY_REAL || type == MFP_KEY_DURATION) {
    PrintReal(out, value->real);
    if (type == MFP_KEY_DURATION) fputc('s', out);
  } else if (type == MFP_KEY_BOOLEAN) {
    fputs(value->boolean ? "true" : "false", out);
  } else if (type == MFP_KEY_CHOICE) {
    fputs(setting->choice_name, out);
  } else if (type == MFP_KEY_TEXT || type == MFP_KEY_PATH) {
    if (value->text) PrintItem(out, value->text, "#", compact && type == MFP_KEY_PATH);
  } else {
    for (int i = 0; i < value->list.count; i++) {
      if (i) fputs(compact ? "," : ", ", out);
      PrintItem(out, value->list.items[i], ",#", compact && type == MFP_KEY_DATA_PATHS);
    }
  }
}

static bool IsSettingInView(MfpDeckView view, const MfpSectionSettings *block, const MfpSetting *setting)
{
  const bool is_excluded = setting->key && setting->key->excluded_from_run_hash;

  if (view == MFP_DECK_OVERRIDES) return setting->source == MFP_FROM_COMMAND_LINE && !is_excluded;
  if (!block->used || (!setting->key && !*setting->entry.value)) return false;
  if (view == MFP_DECK_IDENTITY) return !is_excluded;
  return strcmp(block->section->name, "run") != 0 || strcmp(setting->entry.name, "output") != 0;
}

/// Returns whether the resolved deck `saved_deck` has a line for the key.
static bool HasKeyLine(const char *saved_deck, const MfpSection *section, const MfpKey *key)
{
  char header[64], start[64];

  snprintf(header, sizeof header, "\n[%s]\n", section->name);
  snprintf(start, sizeof start, "\n%s = ", key->name);
  const char *lines = strstr(saved_deck, header);
  const char *line = lines ? strstr(lines, start) : nullptr,
             *next = lines ? strstr(lines + 1, "\n[") : nullptr;
  return line && (!next || line < next);
}

static void PrintSection(FILE *out, MfpDeckView view, const char *saved_deck, const MfpSectionSettings *block)
{
  bool has_header = view == MFP_DECK_OVERRIDES;

  for (int s = 0; s < block->setting_count; s++) {
    const MfpSetting *setting = &block->settings[s];
    if (!IsSettingInView(view, block, setting)) continue;
    if (saved_deck && setting->source == MFP_FROM_DEFAULT &&
        !HasKeyLine(saved_deck, block->section, setting->key))
      continue;
    if (!has_header) fprintf(out, "\n[%s]\n", block->section->name);
    has_header = true;
    fprintf(out, view == MFP_DECK_OVERRIDES ? "_%s-" : "%s = ", setting->entry.name);
    (setting->key ? PrintValue : PrintFormula)(out, setting, view != MFP_DECK_RESOLVED);
    if (view != MFP_DECK_OVERRIDES) fputc('\n', out);
  }
}

static bool HasUserSettings(const MfpSectionSettings *block)
{
  for (int s = 0; s < block->setting_count; s++)
    if (block->settings[s].source >= MFP_FROM_FILE) return true;
  return false;
}

#define INPUT_HASH_COMMENT "\n# Hash of the inputs' names, ids and time formats: "

void MfpDeckAddInputHash(MfpDeck deck, uint64_t hash)
{
  deck->input_hash += hash;
}

static PetscErrorCode RenderView(MfpDeck deck, MfpDeckView view, const char *saved_deck, MfpPool pool,
                                 const char **text)
{
  char *buffer;
  size_t size;

  PetscFunctionBegin;
  FILE *out = open_memstream(&buffer, &size);
  PetscCheck(out, PETSC_COMM_SELF, PETSC_ERR_MEM, "out of memory");
  for (const MfpSectionSettings *block = deck->sections; block < deck->sections + deck->section_count;
       block++)
    if (view != MFP_DECK_UNUSED) PrintSection(out, view, saved_deck, block);
    else if (!block->used && HasUserSettings(block)) fprintf(out, " [%s]", block->section->name);
  // Release 0.1.0 had no such hash, and its decks have no such line.
  if (deck->input_hash && (view == MFP_DECK_RESOLVED || view == MFP_DECK_IDENTITY) &&
      (!saved_deck || strstr(saved_deck, INPUT_HASH_COMMENT)))
    fprintf(out, INPUT_HASH_COMMENT "%016" PRIx64 "\n", deck->input_hash);
  fclose(out);
  const PetscErrorCode error_code = MfpFormatString(pool, text, "%s", buffer);
  free(buffer);
  PetscFunctionReturn(error_code);
}

PetscErrorCode MfpDeckRender(MfpDeck deck, MfpDeckView view, MfpPool pool, const char **text)
{
  return RenderView(deck, view, nullptr, pool, text);
}

PetscErrorCode MfpDeckRenderIdentityAsOf(MfpDeck deck, const char *saved_deck, MfpPool pool,
                                         const char **text)
{
  return RenderView(deck, MFP_DECK_IDENTITY, saved_deck, pool, text);
}
