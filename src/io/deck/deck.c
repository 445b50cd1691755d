#include <errno.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>
#include <xxhash.h>

#include "io/deck/private.h"

static PetscErrorCode CloseFile(void *file)
{
  fclose(file);
  return PETSC_SUCCESS;
}

static PetscErrorCode ReadFile(MfpPool pool, const char *path, char **text, int *length)
{
  enum { CHUNK_BYTES = 16 << 10 };

  PetscFunctionBegin;
  FILE *file = fopen(path, "re");
  MfpCheck(file, PETSC_COMM_SELF, "cannot read the deck %s: %s", path, strerror(errno));
  PetscCall(MfpPoolDefer(pool, CloseFile, file));
  while (!feof(file)) {
    PetscCall(MfpGrowArray(pool, *length + CHUNK_BYTES, text));
    const size_t count = fread(*text + *length, 1, CHUNK_BYTES, file);
    MfpCheck(!ferror(file), PETSC_COMM_SELF, "cannot read the deck %s: %s", path, strerror(errno));
    MfpCheck(!memchr(*text + *length, '\0', count), PETSC_COMM_SELF,
             "%s is not a deck: it is binary or UTF-16, and a deck is plain text saved as UTF-8", path);
    *length += (int)count;
    MfpCheck(*length <= MFP_DECK_MAX_BYTES, PETSC_COMM_SELF, "%s is not a deck: it is larger than %d MiB",
             path, MFP_DECK_MAX_BYTES >> 20);
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// Rank 0 reads the file and every rank parses it, so that all ranks raise the same errors.
static PetscErrorCode LoadDeckFile(MfpDeck deck)
{
  MfpPool scratch;
  const char *absolute;
  char *text = nullptr;
  struct stat status;
  int rank, length = 0;

  PetscFunctionBegin;
  PetscCallMPI(MPI_Comm_rank(deck->comm, &rank));
  PetscCall(MfpPoolCreate(deck->pool, &scratch));
  PetscCall(MfpSynchronizeError(deck->comm,
                                rank == 0 ? ReadFile(scratch, deck->path, &text, &length) : PETSC_SUCCESS));
  // a pipe has no directory
  int has_directory = rank == 0 && stat(deck->path, &status) == 0 && S_ISREG(status.st_mode);
  PetscCallMPI(MPI_Bcast(&has_directory, 1, MPI_INT, 0, deck->comm));
  PetscCallMPI(MPI_Bcast(&length, 1, MPI_INT, 0, deck->comm));
  PetscCall(MfpGrowArray(scratch, length + 1, &text));
  PetscCallMPI(MPI_Bcast(text, length, MPI_CHAR, 0, deck->comm));
  text[length] = '\0';
  if (has_directory) {
    PetscCall(MfpPathResolve(deck, deck->working_directory, deck->path, false, &absolute));
    PetscCall(MfpFormatString(deck->pool, &deck->directory, "%.*s",
                              (int)PetscMax(1, strrchr(absolute, '/') - absolute), absolute));
  }
  const bool has_byte_order_mark = strncmp(text, "\ufeff", 3) == 0;
  PetscCall(MfpDeckParse(deck, text + 3 * has_byte_order_mark, MFP_FROM_FILE,
                         (MfpEntry){.origin = deck->path, .directory = deck->directory}, nullptr));
  PetscCall(MfpPoolDestroy(&scratch));
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode SetDefaults(MfpDeck deck, const MfpSection *section, MfpSectionSettings *block)
{
  PetscFunctionBegin;
  block->section = section;
  for (const MfpKey *key = section->keys; key && key->name; key++) {
    const MfpEntry entry = {key->name, key->default_value, deck->path ? deck->path : "command line",
                            deck->working_directory};
    PetscCall(MfpGrowArray(deck->pool, block->key_count + 1, &block->settings));
    block->settings[block->key_count++] = (MfpSetting){.key = key, .entry = entry};
  }
  block->setting_count = block->key_count;
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// Collective. Ranks with different arguments would make different collective calls, and deadlock.
static PetscErrorCode CheckArgumentsAgree(MPI_Comm comm, const char *path, MfpList overrides)
{
  uint64_t hash = XXH64(MFP_VERSION, strlen(MFP_VERSION), 0);
  bool equal;

  PetscFunctionBegin;
  if (path) hash = XXH64(path, strlen(path), hash);
  for (int i = 0; i < overrides.count; i++)
    hash = XXH64(overrides.items[i], strlen(overrides.items[i]), hash + 1);
  PetscCall(MfpCompareAcrossRanks(comm, hash, &equal));
  MfpCheck(equal, comm, "the ranks were started with different decks, overrides or versions of mfp_hpc");
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode FindWorkingDirectory(MfpDeck deck)
{
  char directory[PATH_MAX];

  PetscFunctionBegin;
  MfpCheck(getcwd(directory, sizeof directory), PETSC_COMM_SELF, "cannot find the working directory: %s",
           strerror(errno));
  PetscCall(MfpFormatString(deck->pool, &deck->working_directory, "%s", directory));
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpDeckCreate(MfpPool pool, MPI_Comm comm, const MfpSection *const *sections, const char *path,
                             MfpList overrides, MfpDeck *created)
{
  MfpDeck deck;

  PetscFunctionBegin;
  PetscCall(MfpAllocate(pool, 1, &deck));
  *deck = (struct MfpDeck_){.pool = pool, .comm = comm, .path = path};
  PetscCall(CheckArgumentsAgree(comm, path, overrides));
  MfpCallOnRoot(comm, FindWorkingDirectory(deck));
  PetscCall(MfpBroadcastString(pool, comm, &deck->working_directory));
  deck->directory = deck->working_directory;
  while (sections[deck->section_count]) deck->section_count++;
  PetscCall(MfpAllocate(pool, deck->section_count, &deck->sections));
  for (int b = 0; b < deck->section_count; b++) PetscCall(SetDefaults(deck, sections[b], &deck->sections[b]));
  if (path) PetscCall(LoadDeckFile(deck));
  for (int i = 0; i < overrides.count; i++) PetscCall(MfpDeckParseOverride(deck, overrides.items[i]));
  *created = deck;
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode UseSection(MfpDeck deck, const MfpSection *section, MfpSectionSettings **block)
{
  PetscFunctionBegin;
  *block = deck->sections;
  while (*block < deck->sections + deck->section_count && (*block)->section != section) ++*block;
  PetscCheck(*block < deck->sections + deck->section_count, deck->comm, PETSC_ERR_PLIB,
             "[%s] is not among the deck's sections", section->name);
  (*block)->used = true;
  for (MfpSetting *setting = (*block)->settings;
       setting && setting < (*block)->settings + (*block)->key_count; setting++)
    if (!setting->parsed) PetscCall(MfpSettingParse(deck, *block, setting, setting->entry.value));
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpDeckReadSection(MfpDeck deck, const MfpSection *section, void *settings)
{
  static const size_t sizes[] = {[MFP_KEY_INTEGER] = sizeof(int64_t),   [MFP_KEY_REAL] = sizeof(double),
                                 [MFP_KEY_DURATION] = sizeof(double),   [MFP_KEY_BOOLEAN] = sizeof(bool),
                                 [MFP_KEY_CHOICE] = sizeof(int),        [MFP_KEY_TEXT] = sizeof(char *),
                                 [MFP_KEY_LIST] = sizeof(MfpList),      [MFP_KEY_PATH] = sizeof(char *),
                                 [MFP_KEY_DATA_PATHS] = sizeof(MfpList)};
  MfpSectionSettings *block;

  PetscFunctionBegin;
  PetscCall(UseSection(deck, section, &block));
  for (int k = 0; k < block->key_count; k++)
    memcpy((char *)settings + section->keys[k].offset, &block->settings[k].value,
           sizes[section->keys[k].type]);
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpDeckGetFormulas(MfpDeck deck, const MfpSection *section, int *count,
                                  const MfpEntry **entries)
{
  MfpSectionSettings *block;
  MfpEntry *formulas;

  PetscFunctionBegin;
  PetscCall(UseSection(deck, section, &block));
  PetscCall(MfpAllocate(deck->pool, block->setting_count - block->key_count, &formulas));
  *count = 0;
  for (int s = block->key_count; s < block->setting_count; s++) // an empty override removes a formula
    if (*block->settings[s].entry.value) formulas[(*count)++] = block->settings[s].entry;
  *entries = formulas;
  PetscFunctionReturn(PETSC_SUCCESS);
}

MfpSetting *MfpDeckFindSetting(MfpDeck deck, const char *key, MfpSectionSettings **found)
{
  for (MfpSectionSettings *block = deck->sections; block < deck->sections + deck->section_count; block++) {
    const size_t length = strlen(block->section->name);
    if (strncmp(key, block->section->name, length) != 0 || key[length] != '.') continue;
    if (found) *found = block;
    for (int s = 0; s < block->setting_count; s++)
      if (strcmp(block->settings[s].entry.name, key + length + 1) == 0) return &block->settings[s];
  }
  return nullptr;
}

const MfpEntry *MfpDeckGetEntry(MfpDeck deck, const char *key)
{
  const MfpSetting *setting = MfpDeckFindSetting(deck, key, nullptr);
  return setting && setting->source != MFP_FROM_DEFAULT ? &setting->entry : nullptr;
}

bool MfpDeckIsKeySet(MfpDeck deck, const char *key)
{
  const MfpSetting *setting = MfpDeckFindSetting(deck, key, nullptr);
  if (!setting || (setting->source < MFP_FROM_FILE && !setting->has_replaced_default)) return false;
  return *setting->entry.value && strcasecmp(setting->entry.value, "auto") != 0;
}

int64_t MfpDeckGetInteger(MfpDeck deck, const char *key)
{
  MfpSectionSettings *block;
  const MfpSetting *setting = MfpDeckFindSetting(deck, key, &block);
  return setting && block->used ? setting->value.integer : MFP_AUTO;
}

const char *MfpDeckGetChoiceName(MfpDeck deck, const char *key)
{
  const MfpSetting *setting = MfpDeckFindSetting(deck, key, nullptr);
  return setting ? setting->choice_name : nullptr;
}

const char *MfpDeckGetWorkingDirectory(MfpDeck deck)
{
  return deck->working_directory;
}

PetscErrorCode MfpDeckResolveDefault(MfpDeck deck, const char *key, const char *format, ...)
{
  MfpSectionSettings *block;
  va_list arguments;
  char *text;

  PetscFunctionBegin;
  MfpSetting *setting = MfpDeckFindSetting(deck, key, &block);
  PetscCheck(setting && setting->key, deck->comm, PETSC_ERR_PLIB, "there is no key %s", key);
  va_start(arguments, format);
  const int length = vasprintf(&text, format, arguments);
  va_end(arguments);
  PetscCheck(length >= 0, PETSC_COMM_SELF, PETSC_ERR_MEM, "out of memory");
  const PetscErrorCode error_code = MfpSettingParse(deck, block, setting, text);
  free(text);
  PetscFunctionReturn(error_code);
}

PetscErrorCode MfpDeckRaiseError(MfpDeck deck, const char *key, const char *format, ...)
{
  const MfpSetting *setting = MfpDeckFindSetting(deck, key, nullptr);
  const MfpEntry default_location = {.origin = deck->path ? deck->path : "command line"};
  char message[MFP_DECK_MAX_MESSAGE_SIZE];
  va_list arguments;

  va_start(arguments, format);
  vsnprintf(message, sizeof message, format, arguments);
  va_end(arguments);
  const bool mentions_key = strstr(message, key);
  return MfpDeckRaiseErrorAt(deck, setting ? &setting->entry : &default_location, "%s%s%s",
                             mentions_key ? "" : key, mentions_key ? "" : ": ", message);
}

PetscErrorCode MfpDeckInheritSection(MfpDeck deck, const MfpSection *section, const char *saved_deck)
{
  const MfpEntry source_location = {.origin = "the deck saved in run.load",
                                    .directory = deck->working_directory};
  return saved_deck ? MfpDeckParse(deck, saved_deck, MFP_FROM_MODEL, source_location, section)
                    : PETSC_SUCCESS;
}

PetscErrorCode MfpDeckLocateFile(MfpDeck deck, const MfpEntry *entry, const char *file_name,
                                 const char **path)
{
  MfpFileReference *file;

  PetscFunctionBegin;
  PetscCall(MfpAllocate(deck->pool, 1, &file));
  PetscCall(MfpFormatString(deck->pool, &file->file_name, "%s", file_name));
  PetscCall(MfpPathResolve(deck, entry->directory, file->file_name, true, &file->path));
  *path = file->path;
  for (MfpSectionSettings *block = deck->sections; block < deck->sections + deck->section_count; block++)
    for (int s = block->key_count; s < block->setting_count; s++)
      if (block->settings[s].entry.value == entry->value) {
        file->next = block->settings[s].files;
        block->settings[s].files = file;
      }
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode AddPath(MfpPool pool, const char *path, MfpList *paths)
{
  PetscFunctionBegin;
  if (!path) PetscFunctionReturn(PETSC_SUCCESS);
  PetscCall(MfpGrowArray(pool, paths->count + 1, &paths->items));
  paths->items[paths->count++] = path;
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpDeckGetPaths(MfpDeck deck, MfpList *paths)
{
  PetscFunctionBegin;
  *paths = (MfpList){0};
  for (const MfpSectionSettings *block = deck->sections; block < deck->sections + deck->section_count;
       block++)
    for (int s = 0; block->used && s < block->setting_count; s++) {
      const MfpSetting *setting = &block->settings[s];
      const MfpKeyType type = setting->key ? setting->key->type : MFP_KEY_TEXT;
      if (type == MFP_KEY_PATH) PetscCall(AddPath(deck->pool, setting->value.text, paths));
      for (int i = 0; type == MFP_KEY_DATA_PATHS && i < setting->value.list.count; i++)
        PetscCall(AddPath(deck->pool, setting->value.list.items[i], paths));
      for (const MfpFileReference *file = setting->files; file; file = file->next)
        PetscCall(AddPath(deck->pool, file->path, paths));
    }
  PetscFunctionReturn(PETSC_SUCCESS);
}
