/// Errors that cite a source location in a deck.
#include <stdarg.h>

#include "io/deck/private.h"

PetscErrorCode MfpDeckRaiseErrorAt(MfpDeck deck, const MfpEntry *entry, const char *format, ...)
{
  char message[MFP_DECK_MAX_MESSAGE_SIZE];
  va_list arguments;

  PetscFunctionBegin;
  va_start(arguments, format);
  vsnprintf(message, sizeof message, format, arguments);
  va_end(arguments);
  MfpCheck(!entry->line, deck->comm, "%s:%d: %s", entry->origin, entry->line, message);
  MfpRaiseError(deck->comm, "%s: %s", entry->origin, message);
}
