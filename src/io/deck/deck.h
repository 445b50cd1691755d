/// The deck holds a run's settings, merged from a file, the command line and the defaults.
///
/// Each layer declares its section as a table of keys over a settings struct. The tables drive parsing, range
/// checks, --help, the reference page and resolved.in.
#pragma once

#include <math.h>

#include "base/pool.h"

/// The value of an integer or choice key that is set to `auto`. A real key has the value NAN instead.
#define MFP_AUTO (-1)

typedef struct {
  int count;
  const char **items;
} MfpList;

typedef enum {
  MFP_KEY_INTEGER,   ///< int64_t
  MFP_KEY_REAL,      ///< double
  MFP_KEY_DURATION,  ///< double, in seconds
  MFP_KEY_BOOLEAN,   ///< bool
  MFP_KEY_CHOICE,    ///< int, the index in `choices`
  MFP_KEY_TEXT,      ///< const char *; nullptr if empty
  MFP_KEY_LIST,      ///< MfpList
  MFP_KEY_PATH,      ///< const char *, absolute; nullptr if empty
  MFP_KEY_DATA_PATHS ///< MfpList of absolute files, directories and globs; $MFP_DATA is searched too
} MfpKeyType;

typedef struct {
  const char *name;
  MfpKeyType type;
  size_t offset;             ///< offset of the field in the settings struct
  const char *default_value; ///< in deck syntax; "auto" also makes `auto` a valid value
  const char *help;
  double min, max;             ///< inclusive range of a number; omit `max` for no upper bound
  const char *choices;         ///< "origin|observed"
  bool allows_infinity;        ///< a real key also accepts `inf`
  bool excluded_from_run_hash; ///< changing the key resumes the same run
} MfpKey;

/// Starts a row of a key table. `key` is the name in decks, and `field` is the member of `Settings` that
/// receives the value.
#define MFP_KEY(key, Settings, field, key_type) \
  .name = key, .type = MFP_KEY_##key_type, .offset = offsetof(Settings, field)

typedef struct {
  const char *name, *help;
  const MfpKey *keys;   ///< terminated by a zeroed row; nullptr if there are no keys
  const char *formulas; ///< help for user-defined, case-sensitive keys; nullptr if the section has none
} MfpSection;

/// An unparsed `name = value` assignment and its source location.
typedef struct {
  const char *name, *value;
  const char *origin;    ///< the deck's path, or "command line"
  const char *directory; ///< base directory of relative paths in the value
  int line, column;      ///< 1-based position of the value; line is 0 on the command line
} MfpEntry;

typedef struct MfpDeck_ *MfpDeck;

/// Collective. Reads the deck at `path`, applies the "section.key=value" `overrides`, and validates every key
/// against `sections`, which is terminated by nullptr. If `path` is nullptr, the deck consists of the
/// overrides.
PetscErrorCode MfpDeckCreate(MfpPool pool, MPI_Comm comm, const MfpSection *const *sections, const char *path,
                             MfpList overrides, MfpDeck *created);

/// Fills `settings` from the section and marks the section as used, which includes it in resolved.in.
PetscErrorCode MfpDeckReadSection(MfpDeck deck, const MfpSection *section, void *settings);

/// Returns the section's user-defined entries in order, with overrides applied. Marks the section as used.
PetscErrorCode MfpDeckGetFormulas(MfpDeck deck, const MfpSection *section, int *count,
                                  const MfpEntry **entries);

/// Returns whether the user set "section.key" to a value other than `auto`.
bool MfpDeckIsKeySet(MfpDeck deck, const char *key);

/// Records the value chosen for an automatic "section.key", for resolved.in and the saved files. If the value
/// depends on the rank count or on train.iterations, the key must be `excluded_from_run_hash`.
PetscErrorCode MfpDeckResolveDefault(MfpDeck deck, const char *key, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

/// Collective. Raises an error with the source location of "section.key" and the formatted message.
PetscErrorCode MfpDeckRaiseError(MfpDeck deck, const char *key, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

/// Collective. Sets the keys of `section` that the user left unset from `saved_deck`, the resolved deck of a
/// saved model.
PetscErrorCode MfpDeckInheritSection(MfpDeck deck, const MfpSection *section, const char *saved_deck);

/// Collective. Resolves `file_name`, a data file that a formula references, with the search rules of data
/// paths. Records the absolute `path` for resolved.in.
PetscErrorCode MfpDeckLocateFile(MfpDeck deck, const MfpEntry *entry, const char *file_name,
                                 const char **path);

/// Returns the explicit or inherited entry of "section.key", or nullptr if the key has its default value.
const MfpEntry *MfpDeckGetEntry(MfpDeck deck, const char *key);

/// Returns the value of the integer "section.key", or MFP_AUTO if its section has not been read.
int64_t MfpDeckGetInteger(MfpDeck deck, const char *key);

/// Returns the name of the value of the choice "section.key", or nullptr if it is unresolved.
const char *MfpDeckGetChoiceName(MfpDeck deck, const char *key);

/// Returns rank 0's working directory.
const char *MfpDeckGetWorkingDirectory(MfpDeck deck);

/// Adds the hash of an input's names, ids or time format to the identity. Every rank must pass the same
/// `hash`.
void MfpDeckAddInputHash(MfpDeck deck, uint64_t hash);

typedef enum {
  MFP_DECK_RESOLVED,  ///< a deck of every setting used except run.output, with absolute paths
  MFP_DECK_IDENTITY,  ///< the input of the run hash, with base names in place of paths
  MFP_DECK_OVERRIDES, ///< "_key-value" for each hashed key that the command line sets
  MFP_DECK_UNUSED     ///< " [section]" for each section that the user set and no task read
} MfpDeckView;

/// Renders the settings in canonical form: equal values produce equal text.
PetscErrorCode MfpDeckRender(MfpDeck deck, MfpDeckView view, MfpPool pool, const char **text);

/// Renders the identity as the release that wrote `saved_deck` did: keys that `saved_deck` lacks are omitted
/// unless the user set them. If `saved_deck` is nullptr, renders the current identity.
PetscErrorCode MfpDeckRenderIdentityAsOf(MfpDeck deck, const char *saved_deck, MfpPool pool,
                                         const char **text);

/// Returns the absolute paths and globs referenced by the sections read so far.
PetscErrorCode MfpDeckGetPaths(MfpDeck deck, MfpList *paths);
