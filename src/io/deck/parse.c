/// Parses the lines of a deck into the entries of its settings.
#include <ctype.h>
#include <string.h>

#include "io/deck/private.h"
#include "io/deck/spelling.h"

typedef struct {
  MfpDeck deck;
  MfpSource source;
  MfpEntry source_location;
  MfpSectionSettings *block; ///< the current section
  // The current assignment. Lines with deeper indentation continue it.
  MfpSectionSettings *target;
  const MfpKey *key;
  MfpEntry entry;
  int indent;
  char *value;
  size_t length;
} DeckParser;

static const char *SkipWhitespace(const char *text)
{
  while (MfpGetWhitespaceLength(text)) text += MfpGetWhitespaceLength(text);
  return text;
}

/// Matching ignores case, and accepts - or a space for _.
static const MfpKey *FindKey(const MfpSection *section, const char *name)
{
  for (const MfpKey *key = section->keys; key && key->name; key++) {
    const char *a = key->name, *b = name;
    while (*a && (*a == tolower((unsigned char)*b) || *a == *b || (*a == '_' && (*b == '-' || *b == ' '))))
      a++, b++;
    if (!*a && !*b) return key;
  }
  return nullptr;
}

static PetscErrorCode FindSection(DeckParser *parser, const char *name, MfpSectionSettings **block)
{
  MfpDeck deck = parser->deck;
  MfpNearestMatch match = {.query = name};

  for (*block = deck->sections; *block < deck->sections + deck->section_count; ++*block) {
    if (strcasecmp(name, (*block)->section->name) == 0) return PETSC_SUCCESS;
    MfpNearestMatchUpdate(&match, (*block)->section->name);
  }
  return MfpDeckRaiseErrorAt(deck, &parser->source_location,
                             "there is no section [%.80s]; the nearest is [%s]", name, match.nearest);
}

/// Suggests the nearest key. Keys of `block`, which may be nullptr, are preferred unless another section has
/// a much nearer one.
static PetscErrorCode RaiseUnknownKey(DeckParser *parser, const MfpSectionSettings *block, const char *name)
{
  MfpDeck deck = parser->deck;
  const char *section = nullptr, *nearest = nullptr;
  int min_score = INT_MAX;

  for (const MfpSectionSettings *other = deck->sections; other < deck->sections + deck->section_count;
       other++) {
    MfpNearestMatch match = {.query = name};
    for (int k = 0; k < other->key_count; k++) MfpNearestMatchUpdate(&match, other->section->keys[k].name);
    const int score = other == block ? match.distance : 2 * match.distance + 1;
    if (!match.nearest || score >= min_score) continue;
    min_score = score;
    section = other->section->name;
    nearest = match.nearest;
  }
  if (!block)
    return MfpDeckRaiseErrorAt(deck, &parser->source_location,
                               "%.80s names no section; the nearest key is %s.%s", name, section, nearest);
  return MfpDeckRaiseErrorAt(deck, &parser->source_location,
                             "there is no key %s.%.80s; the nearest is %s.%s (see --help %s)",
                             block->section->name, name, section, nearest, block->section->name);
}

/// Returns the start of the trailing comment, or the end of `value`. In names and paths, # starts a comment
/// only after whitespace.
static const char *FindCommentStart(const MfpKey *key, const char *value)
{
  if (key && key->type < MFP_KEY_TEXT) return value + strcspn(value, "#;");
  bool item_starts = true, after_whitespace = true;
  const char *c = value;
  while (*c && !(*c == '#' && (after_whitespace || !key))) {
    const bool quoted = key ? item_starts && MfpGetQuoteLength(c) : *c == '"';
    const char *close = quoted ? MfpFindClosingQuote(c) : nullptr;
    if (quoted && !close) return c + strlen(c);
    const int whitespace_length = MfpGetWhitespaceLength(c);
    after_whitespace = whitespace_length || quoted;
    if (!whitespace_length) item_starts = *c == ',';
    c = quoted ? close + MfpGetQuoteLength(close) : c + PetscMax(whitespace_length, 1);
  }
  return c;
}

static PetscErrorCode AppendToValue(DeckParser *parser, const char *text)
{
  PetscFunctionBegin;
  const size_t length = parser->source == MFP_FROM_COMMAND_LINE
                            ? strlen(text)
                            : (size_t)(FindCommentStart(parser->key, text) - text);
  bool in_quotes = false;
  for (size_t i = 0; !parser->key && i < length; i++) in_quotes ^= text[i] == '"';
  if (in_quotes)
    return MfpDeckRaiseErrorAt(parser->deck, &parser->source_location,
                               "a quotation in `%.80s` is not closed on its line", text);
  PetscCall(MfpGrowArray(parser->deck->pool, parser->length + length + 2, &parser->value));
  parser->length += sprintf(parser->value + parser->length, " %.*s", (int)length, text);
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// Finds the target setting of the assignment, and appends one for a new formula.
static PetscErrorCode FindSetting(DeckParser *parser, MfpSetting **setting)
{
  MfpSectionSettings *block = parser->target;
  int index = parser->key ? (int)(parser->key - block->section->keys) : block->key_count;

  PetscFunctionBegin;
  while (!parser->key && index < block->setting_count &&
         strcmp(block->settings[index].entry.name, parser->entry.name) != 0)
    index++;
  if (index == block->setting_count) {
    if (block->setting_count - block->key_count == MFP_DECK_MAX_FORMULA_COUNT)
      PetscCall(MfpDeckRaiseErrorAt(parser->deck, &parser->entry, "[%s] has more than %d formulas",
                                    block->section->name, MFP_DECK_MAX_FORMULA_COUNT));
    PetscCall(MfpGrowArray(parser->deck->pool, ++block->setting_count, &block->settings));
    block->settings[index] = (MfpSetting){0};
  }
  *setting = &block->settings[index];
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode EndAssignment(DeckParser *parser)
{
  MfpDeck deck = parser->deck;
  MfpEntry *entry = &parser->entry;
  const MfpSectionSettings *block = parser->target;
  MfpSetting *setting = nullptr;

  PetscFunctionBegin;
  if (!block) PetscFunctionReturn(PETSC_SUCCESS);
  PetscCall(MfpCopyTrimmed(deck->pool, parser->value, parser->value + parser->length, &entry->value));
  PetscCall(FindSetting(parser, &setting));
  parser->target = nullptr;
  const bool repeated = setting->source == MFP_FROM_FILE && parser->source == MFP_FROM_FILE;
  if (repeated && strcmp(setting->entry.value, entry->value) != 0)
    PetscCall(MfpDeckRaiseErrorAt(deck, entry, "%s.%.80s is already set, differently, on line %d",
                                  block->section->name, entry->name, setting->entry.line));
  if (parser->source == MFP_FROM_FILE && !parser->key && !*entry->value)
    PetscCall(MfpDeckRaiseErrorAt(deck, entry, "%s.%.80s has no formula", block->section->name, entry->name));
  const bool is_automatic = parser->key && setting->parsed && strcasecmp(setting->entry.value, "auto") == 0;
  if (parser->source < setting->source && !is_automatic) PetscFunctionReturn(PETSC_SUCCESS);
  *setting = (MfpSetting){.key = parser->key, .entry = *entry, .source = parser->source};
  if (parser->key) PetscCall(MfpSettingParse(deck, block, setting, entry->value));
  if (parser->key && parser->key->type == MFP_KEY_TEXT && setting->value.text)
    setting->entry.value = setting->value.text; // without its quotes, in case it is a formula
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// `separator` points to the = in `line`. Outside a formula section, a name may have a section prefix.
static PetscErrorCode BeginAssignment(DeckParser *parser, const char *line, const char *separator)
{
  MfpPool pool = parser->deck->pool;
  MfpSectionSettings *block = parser->block;
  const char *name, *section;

  PetscFunctionBegin;
  PetscCall(MfpCopyTrimmed(pool, line, separator, &name));
  const char *dot = strchr(name, '.');
  if (dot && !(block && block->section->formulas)) {
    PetscCall(MfpCopyTrimmed(pool, name, dot, &section));
    PetscCall(FindSection(parser, section, &block));
    name = dot + 1;
  }
  parser->key = block ? FindKey(block->section, name) : nullptr;
  if (!parser->key && !(block && block->section->formulas && *name))
    return RaiseUnknownKey(parser, block, name);
  const char *value = SkipWhitespace(separator + 1);
  parser->target = block;
  parser->entry = parser->source_location;
  parser->entry.name = parser->key ? parser->key->name : name;
  parser->entry.column = (int)(value - line) + 1;
  parser->indent = (int)(SkipWhitespace(line) - line);
  parser->length = 0;
  PetscCall(AppendToValue(parser, value));
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// Returns the = of "name = value" or the : of "name: value", or nullptr if the line is not an assignment.
static const char *FindAssignmentOperator(const char *start)
{
  const char *separator = start + strcspn(start, "=:#<>!(,\"");
  if (separator == start) return nullptr;
  return (*separator == '=' && separator[1] != '=') ||
                 (*separator == ':' && MfpGetWhitespaceLength(separator + 1))
             ? separator
             : nullptr;
}

static PetscErrorCode OpenSection(DeckParser *parser, const char *start)
{
  const char *close = strchr(start, ']'), *name;

  PetscFunctionBegin;
  if (!close || !strchr("#;", *SkipWhitespace(close + 1)))
    return MfpDeckRaiseErrorAt(parser->deck, &parser->source_location,
                               "a header is `[section]` alone on its line, not `%.80s`", start);
  PetscCall(MfpCopyTrimmed(parser->deck->pool, start + 1, close, &name));
  PetscCall(FindSection(parser, name, &parser->block));
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode ParseLine(DeckParser *parser, const char *line)
{
  const char *start = SkipWhitespace(line), *separator = FindAssignmentOperator(start);

  PetscFunctionBegin;
  if (!*start || *start == '#' || *start == ';') PetscFunctionReturn(PETSC_SUCCESS);
  if (*start != '[' && !separator && parser->target && start - line > parser->indent)
    PetscFunctionReturn(AppendToValue(parser, start));
  PetscCall(EndAssignment(parser));
  if (*start == '[') PetscCall(OpenSection(parser, start));
  else if (separator) PetscCall(BeginAssignment(parser, line, separator));
  else
    PetscCall(MfpDeckRaiseErrorAt(parser->deck, &parser->source_location,
                                  "expected `key = value` or `[section]`, not `%.80s`", start));
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// Returns whether `line` of a resolved deck is the header of `section`.
static bool IsSectionHeader(const char *line, const MfpSection *section)
{
  const size_t length = strlen(section->name);
  return strncmp(line + 1, section->name, length) == 0 && line[length + 1] == ']';
}

PetscErrorCode MfpDeckParse(MfpDeck deck, const char *text, MfpSource source, MfpEntry source_location,
                            const MfpSection *section_filter)
{
  DeckParser parser = {.deck = deck, .source = source, .source_location = source_location};
  char *line = nullptr;
  bool is_selected = true;

  PetscFunctionBegin;
  for (parser.source_location.line = 1; *text; parser.source_location.line++) {
    const size_t length = strcspn(text, "\r\n");
    PetscCall(MfpGrowArray(deck->pool, length + 1, &line));
    memcpy(line, text, length);
    line[length] = '\0';
    if (section_filter && *line == '[') is_selected = IsSectionHeader(line, section_filter);
    if (is_selected) PetscCall(ParseLine(&parser, line));
    text += length;
    text += text[0] == '\r' && text[1] == '\n' ? 2 : text[0] != '\0';
  }
  PetscCall(EndAssignment(&parser));
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpDeckParseOverride(MfpDeck deck, const char *text)
{
  DeckParser parser = {.deck = deck,
                       .source = MFP_FROM_COMMAND_LINE,
                       .source_location = {.origin = "command line", .directory = deck->working_directory}};
  const char *separator = strchr(text, '=');

  PetscFunctionBegin;
  if (!separator || strpbrk(text, "\r\n"))
    return MfpDeckRaiseErrorAt(deck, &parser.source_location,
                               "expected section.key=value, with no space around =, not `%.*s`",
                               (int)PetscMin(80, strcspn(text, "\r\n")), text);
  PetscCall(BeginAssignment(&parser, text, separator));
  PetscCall(EndAssignment(&parser));
  PetscFunctionReturn(PETSC_SUCCESS);
}
