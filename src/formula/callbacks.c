#include "formula/callbacks.h"

#include <stdlib.h>
#include <string.h>

#include "formula/scope.h"

/// A linked list, newest first. Entries are never freed, because a loaded model may still call them.
static struct Registration {
  MfpCallback callback;
  struct Registration *next;
} *registrations;

int MfpCallbackRegister(const MfpCallback *callback)
{
  if (!callback || !callback->evaluate || !callback->name || !*callback->name ||
      callback->name[MfpGetNameLength(callback->name)] || callback->arguments < 1 ||
      callback->arguments > MFP_MAX_OPERANDS || callback->results < 1 || callback->results > MFP_MAX_OPERANDS)
    return PETSC_ERR_ARG_WRONG;
  struct Registration *registration = malloc(sizeof *registration);
  if (!registration) return PETSC_ERR_MEM;
  *registration = (struct Registration){*callback, registrations};
  registrations = registration;
  return 0;
}

const MfpCallback *MfpCallbackFind(const char *name, int length)
{
  for (const struct Registration *registration = registrations; registration;
       registration = registration->next)
    if (strncmp(registration->callback.name, name, length) == 0 && !registration->callback.name[length])
      return &registration->callback;
  return nullptr;
}
