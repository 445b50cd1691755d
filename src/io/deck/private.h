/// Internal declarations of io/deck.
#pragma once

#include <stdio.h>

#include "base/ranks.h"
#include "io/deck/deck.h"
#include "io/deck/spelling.h"

enum { MFP_DECK_MAX_BYTES = 4 << 20, MFP_DECK_MAX_FORMULA_COUNT = 5000, MFP_DECK_MAX_ITEM_COUNT = 20000 };

enum { MFP_DECK_MAX_MESSAGE_SIZE = 1800 };

typedef union {
  int64_t integer;
  double real;
  bool boolean;
  int choice;
  const char *text;
  MfpList list;
} MfpSettingValue;

typedef enum { MFP_FROM_DEFAULT, MFP_FROM_MODEL, MFP_FROM_FILE, MFP_FROM_COMMAND_LINE } MfpSource;

/// A file that a formula references.
typedef struct MfpFileReference {
  const char *file_name, *path;
  struct MfpFileReference *next;
} MfpFileReference;

typedef struct {
  const MfpKey *key; ///< nullptr for a formula
  MfpEntry entry;
  MfpSource source;
  bool parsed;               ///< `value` is valid: parsed from `entry`, or a resolved default
  bool has_replaced_default; ///< see MfpDeckReplaceDefault
  MfpSettingValue value;
  const char *choice_name; ///< the name of `value.choice`; nullptr for `auto` and for other types
  MfpFileReference *files;
} MfpSetting;

/// A section's settings: one per key in table order, followed by the formulas.
typedef struct {
  const MfpSection *section;
  bool used;
  int key_count, setting_count;
  MfpSetting *settings;
} MfpSectionSettings;

struct MfpDeck_ {
  MfpPool pool;
  MPI_Comm comm;
  const char *path, *directory, *working_directory;
  int section_count;
  MfpSectionSettings *sections;
  uint64_t input_hash; ///< see MfpDeckAddInputHash
};

/// Returns the setting of "section.key", or nullptr. If `found` is not nullptr, it receives the section.
MfpSetting *MfpDeckFindSetting(MfpDeck deck, const char *key, MfpSectionSettings **found);

/// Raises an error with the entry's source location and the formatted message.
PetscErrorCode MfpDeckRaiseErrorAt(MfpDeck deck, const MfpEntry *entry, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

/// Parses the lines of `text`. `source_location` gives their origin and base directory. If `section_filter`
/// is not nullptr, all other sections are skipped.
PetscErrorCode MfpDeckParse(MfpDeck deck, const char *text, MfpSource source, MfpEntry source_location,
                            const MfpSection *section_filter);
PetscErrorCode MfpDeckParseOverride(MfpDeck deck, const char *text);

/// Parses `text` into the setting's value. Errors cite the source location of the setting's entry.
PetscErrorCode MfpSettingParse(MfpDeck deck, const MfpSectionSettings *block, MfpSetting *setting,
                               const char *text);
bool MfpSettingIsAutomatic(const MfpSetting *setting);

/// Returns name `index` of "a|b|c" and its `length`, or nullptr if `index` is out of range.
const char *MfpGetChoiceName(const char *choices, int index, int *length);

/// Describes the valid values of a key, as in "a whole number, at least 1".
void MfpKeyDescribe(const MfpKey *key, char *text, size_t size);

/// Collective; only rank 0's file system and environment count. Makes `input_path` absolute relative to
/// `directory`. A data path that does not exist there is also searched for in the working directory, the
/// deck's directory and $MFP_DATA.
PetscErrorCode MfpPathResolve(MfpDeck deck, const char *directory, const char *input_path, bool is_data_path,
                              const char **path);

/// Collective. Tests whether a file matches the path or glob `pattern` on rank 0.
PetscErrorCode MfpPathTestExists(MfpDeck deck, const char *pattern, bool *exists);

/// Returns the byte length of the quotation mark that starts `text`, or 0.
int MfpGetQuoteLength(const char *text);

/// Returns the quotation mark that closes the one at `text`, or nullptr. A doubled " is an escaped quote.
const char *MfpFindClosingQuote(const char *text);

/// Copies [start, end) without leading and trailing whitespace.
PetscErrorCode MfpCopyTrimmed(MfpPool pool, const char *start, const char *end, const char **text);
