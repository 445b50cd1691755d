/// Sections with a key of every type, for the deck's unit tests and fuzzer.
#pragma once

#include <string.h>
#include <sys/mman.h>

#include "io/deck/deck.h"

typedef struct {
  int64_t count, steps;
  double rate, limit;
  bool flag;
  int method;
  const char *title, *file;
  MfpList columns, data;
} Toy;

static const MfpKey toy_keys[] = {
    {MFP_KEY("count", Toy, count, INTEGER), "auto", "", .min = 1, .max = 1e9},
    {MFP_KEY("steps", Toy, steps, INTEGER), "10", "", .excluded_from_run_hash = true},
    {MFP_KEY("rate", Toy, rate, REAL), "0.5", "", .min = -INFINITY, .max = INFINITY},
    {MFP_KEY("limit", Toy, limit, DURATION), "never", ""},
    {MFP_KEY("flag", Toy, flag, BOOLEAN), "false", ""},
    {MFP_KEY("method", Toy, method, CHOICE), "plain", "", .choices = "plain|deep_bsde"},
    {MFP_KEY("title", Toy, title, TEXT), "", ""},
    {MFP_KEY("file", Toy, file, PATH), "", ""},
    {MFP_KEY("columns", Toy, columns, LIST), "", ""},
    {MFP_KEY("data", Toy, data, DATA_PATHS), "", ""},
    {0},
};

static const MfpSection toy_section = {"toy", "", toy_keys, nullptr};
static const MfpSection toy_formulas = {"equations", "", nullptr, "formulas"};
static const MfpSection *const toy_sections[] = {&toy_section, &toy_formulas, nullptr};

typedef struct {
  MfpDeck deck;
  Toy toy;
  int formula_count;
  const MfpEntry *formulas;
  const char *resolved, *identity;
} ToyDeck;

/// Parses `text` as a deck through an in-memory file.
static inline PetscErrorCode ToyDeckRead(MfpPool pool, const char *text, size_t length, MfpList overrides,
                                         ToyDeck *read)
{
  const char *path;

  PetscFunctionBegin;
  FILE *file = fdopen(memfd_create("deck", 0), "w");
  fwrite(text, 1, length, file);
  fflush(file);
  PetscCall(MfpFormatString(pool, &path, "/dev/fd/%d", fileno(file)));
  const PetscErrorCode error_code =
      MfpDeckCreate(pool, PETSC_COMM_SELF, toy_sections, path, overrides, &read->deck);
  fclose(file);
  PetscCall(error_code);
  PetscCall(MfpDeckReadSection(read->deck, &toy_section, &read->toy));
  PetscCall(MfpDeckGetFormulas(read->deck, &toy_formulas, &read->formula_count, &read->formulas));
  PetscCall(MfpDeckRender(read->deck, MFP_DECK_RESOLVED, pool, &read->resolved));
  PetscCall(MfpDeckRender(read->deck, MFP_DECK_IDENTITY, pool, &read->identity));
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// Returns whether `text` is either rejected as a user input error, or resolves to a deck with the same
/// identity.
static inline bool ToyDeckIsSound(const char *text, size_t length, bool *accepted)
{
  ToyDeck first, second;
  MfpPool pool;

  if (MfpPoolCreate(nullptr, &pool)) return false;
  const PetscErrorCode error_code = ToyDeckRead(pool, text, length, (MfpList){0}, &first);
  *accepted = !error_code;
  const bool is_valid =
      error_code ? error_code == PETSC_ERR_USER_INPUT
                 : !ToyDeckRead(pool, first.resolved, strlen(first.resolved), (MfpList){0}, &second) &&
                       strcmp(first.identity, second.identity) == 0;
  return !MfpPoolDestroy(&pool) && is_valid;
}
