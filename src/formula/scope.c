#include <ctype.h>
#include <search.h>
#include <stdarg.h>
#include <string.h>

#include "formula/parser.h"

enum { MAX_SCALAR_COUNT = 1 << 24, EXCERPT_BYTES_BEFORE = 60, EXCERPT_BYTES_AFTER = 40 };

static bool IsContinuationByte(char byte)
{
  return (byte & 0xc0) == 0x80;
}

static int CountCharacters(const char *from, const char *to)
{
  int count = 0;
  for (; from < to; from++) count += !IsContinuationByte(*from);
  return count;
}

PetscErrorCode MfpEntryRaiseError(MPI_Comm comm, const MfpEntry *entry, const char *cursor,
                                  const char *format, ...)
{
  char message[512], source_location[32] = "";
  va_list arguments;

  PetscFunctionBegin;
  va_start(arguments, format);
  vsnprintf(message, sizeof message, format, arguments);
  va_end(arguments);
  if (entry->line) snprintf(source_location, sizeof source_location, ":%d", entry->line);
  MfpCheck(cursor, comm, "%s%s: %s", entry->origin, source_location, message);

  int line = entry->line, column = entry->column;
  const char *from = entry->value;
  for (const char *c = from; c < cursor; c++)
    if (*c == '\n') line++, column = 1, from = c + 1;
  if (entry->line)
    snprintf(source_location, sizeof source_location, ":%d:%d", line, column + CountCharacters(from, cursor));
  if (cursor - from > EXCERPT_BYTES_BEFORE) from = cursor - EXCERPT_BYTES_BEFORE;
  while (from < cursor && IsContinuationByte(*from)) from++;
  const char *to = cursor + PetscMin(strcspn(cursor, "\n"), EXCERPT_BYTES_AFTER);
  while (to > cursor && IsContinuationByte(*to)) to--;
  MfpRaiseError(comm, "%s%s: in %.80s: %s\n    %.*s\n    %*s^", entry->origin, source_location, entry->name,
                message, (int)(to - from), from, CountCharacters(from, cursor), "");
}

int MfpGetNameLength(const char *text)
{
  const unsigned char *c = (const unsigned char *)text;
  if (isdigit(*c)) return 0;
  for (;;) {
    if (*c < 0x80 && (isalnum(*c) || *c == '_')) c++;
    else if ((*c == 0xce || *c == 0xcf) && IsContinuationByte((char)c[1])) c += 2;
    else return (int)((const char *)c - text);
  }
}

static int CompareNames(const void *left, const void *right)
{
  const MfpName *a = left, *b = right;
  return a->length != b->length ? a->length - b->length : memcmp(a->text, b->text, a->length);
}

MfpName *MfpScopeFindName(const MfpScope *scope, const char *text, int length)
{
  MfpName *const *found = tfind(&(MfpName){.text = text, .length = length}, &scope->tree, CompareNames);
  return found ? *found : nullptr;
}

bool MfpScopeHasName(const MfpScope *scope, const char *name)
{
  return MfpScopeFindName(scope, name, (int)strlen(name));
}

static PetscErrorCode InsertName(MfpScope *scope, const char *text, MfpName **name)
{
  PetscFunctionBegin;
  PetscCall(MfpAllocate(scope->graph->pool, 1, name));
  **name = (MfpName){.text = text, .length = (int)strlen(text)};
  MfpCheck(tsearch(*name, &scope->tree, CompareNames), PETSC_COMM_SELF, "out of memory");
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode AddName(MfpScope *scope, const MfpEntry *entry, const char *text, MfpName **name)
{
  MPI_Comm comm = scope->graph->comm;
  const int length = (int)strlen(text);

  PetscFunctionBegin;
  if (length == 0 || MfpGetNameLength(text) != length)
    PetscCall(
        MfpEntryRaiseError(comm, entry, nullptr, "'%s' is not a name: use letters, digits and _", text));
  if (MfpScopeHasName(scope, text))
    PetscCall(MfpEntryRaiseError(
        comm, entry, nullptr,
        "the name '%s' is taken: t is time, u the label and pi 3.14; each state, level, control, graphon and "
        "abbreviation needs another of its own",
        text));
  PetscCall(InsertName(scope, text, name));
  *(scope->last ? &scope->last->next : &scope->first) = *name;
  scope->last = *name;
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpValueCreate(MfpScope *scope, int width, MfpValue *value)
{
  PetscFunctionBegin;
  scope->scalar_count += width;
  scope->graph->overflowed |= scope->scalar_count > MAX_SCALAR_COUNT;
  PetscCall(MfpGraphCheck(scope->graph));
  value->width = width;
  PetscCall(MfpAllocate(scope->graph->pool, width, &value->items));
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpScopeDeclare(MfpScope *scope, const MfpEntry *entry, const char *name, MfpRole role,
                               int first, int width)
{
  MfpName *added;

  PetscFunctionBegin;
  PetscCall(AddName(scope, entry, name, &added));
  PetscCall(MfpValueCreate(scope, width, &added->value));
  for (int k = 0; k < width; k++) added->value.items[k] = MfpVariable(scope->graph, role, first + k);
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode SetScalarValue(MfpScope *scope, MfpExpr f, MfpName *name)
{
  PetscFunctionBegin;
  PetscCall(MfpValueCreate(scope, 1, &name->value));
  name->value.items[0] = f;
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpScopeDefineDefault(MfpScope *scope, const char *name, MfpExpr f)
{
  MfpName *added;

  PetscFunctionBegin;
  if (MfpScopeHasName(scope, name)) PetscFunctionReturn(PETSC_SUCCESS);
  PetscCall(AddName(scope, nullptr, name, &added));
  PetscCall(SetScalarValue(scope, f, added));
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// A state's levels are also stored under these names, which no formula can contain.
#define QUALIFIED_LEVEL_FORMAT "%d.%.*s"
enum { MAX_LEVEL_NAME_LENGTH = 200 };

MfpName *MfpScopeFindLevel(const MfpScope *scope, int state, const char *name, int length)
{
  char text[MAX_LEVEL_NAME_LENGTH + 16];
  if (length > MAX_LEVEL_NAME_LENGTH) return nullptr;
  return MfpScopeFindName(scope, text,
                          snprintf(text, sizeof text, QUALIFIED_LEVEL_FORMAT, state, length, name));
}

PetscErrorCode MfpScopeDeclareLevel(MfpScope *scope, const MfpEntry *entry, int state, const char *name,
                                    int level)
{
  const int length = (int)strlen(name);
  const MfpExpr value = MfpConstant(scope->graph, level);
  MfpName *added, *shared = MfpScopeFindName(scope, name, length);
  const char *qualified;
  char numeral[16];

  PetscFunctionBegin;
  if (length > MAX_LEVEL_NAME_LENGTH || MfpScopeFindLevel(scope, state, name, length))
    PetscCall(MfpEntryRaiseError(scope->graph->comm, entry, nullptr,
                                 "the level '%.80s' is repeated, or longer than %d bytes", name,
                                 MAX_LEVEL_NAME_LENGTH));
  PetscCall(MfpFormatString(scope->graph->pool, &qualified, QUALIFIED_LEVEL_FORMAT, state, length, name));
  PetscCall(InsertName(scope, qualified, &added));
  PetscCall(SetScalarValue(scope, value, added));
  snprintf(numeral, sizeof numeral, "%d", level);
  if (strcmp(name, numeral) == 0) PetscFunctionReturn(PETSC_SUCCESS);
  if (!shared || !shared->is_level) {
    PetscCall(AddName(scope, entry, name, &shared));
    PetscCall(SetScalarValue(scope, value, shared));
    shared->is_level = true;
  }
  shared->is_ambiguous |= shared->value.items[0] != value;
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpScopeDefine(MfpScope *scope, const MfpEntry *entry, unsigned allowed)
{
  MfpName *added;

  PetscFunctionBegin;
  PetscCall(AddName(scope, entry, entry->name, &added));
  added->entry = entry;
  added->allowed = allowed;
  PetscFunctionReturn(PETSC_SUCCESS);
}

static void SkipNameRelease(void *name)
{
  (void)name;
}

static PetscErrorCode ReleaseTree(void *scope)
{
  tdestroy(((MfpScope *)scope)->tree, SkipNameRelease);
  return PETSC_SUCCESS;
}

PetscErrorCode MfpScopeCreate(MfpGraph *graph, MfpDataReader read_data, void *context, MfpScope **scope)
{
  PetscFunctionBegin;
  PetscCall(MfpAllocate(graph->pool, 1, scope));
  **scope = (MfpScope){.graph = graph, .read_data = read_data, .context = context};
  PetscCall(MfpPoolDefer(graph->pool, ReleaseTree, *scope));
  PetscCall(MfpScopeDeclare(*scope, nullptr, "t", MFP_TIME, 0, 1));
  PetscCall(MfpScopeDeclare(*scope, nullptr, "u", MFP_LABEL, 0, 1));
  PetscCall(MfpScopeDefineDefault(*scope, "pi", MfpConstant(graph, PETSC_PI)));
  PetscFunctionReturn(PETSC_SUCCESS);
}

static bool DeckDefinesName(const char *deck, const char *name)
{
  for (const char *line = deck; line && *line; line = strchr(line + 1, '\n'))
    if (strncmp(line + 1, name, strlen(name)) == 0 && line[1 + strlen(name)] == ' ') return true;
  return false;
}

PetscErrorCode MfpScopeCheckUsed(const MfpScope *scope, const char *saved_deck)
{
  PetscFunctionBegin;
  for (const MfpName *name = scope->first; name; name = name->next)
    if (name->value.width == 0 && !DeckDefinesName(saved_deck, name->text))
      PetscCall(MfpEntryRaiseError(
          scope->graph->comm, name->entry, nullptr,
          "'%s' is defined, but no formula uses it; correct its spelling or remove it", name->text));
  PetscFunctionReturn(PETSC_SUCCESS);
}
