/// The dialect of delimited text that [data] sets.
#pragma once

#include "io/series/settings.h"
#include "io/table/table.h"

static inline MfpTableOptions MfpDataSettingsGetTableOptions(const MfpDataSettings *settings)
{
  return (MfpTableOptions){.delimiter = "\0\t;|, "[PetscMax(settings->delimiter, 0)],
                           .decimal_separator = "\0.,"[PetscMax(settings->decimal, 0)],
                           .no_header = settings->header == 0,
                           .header_line = PetscMax(settings->header, 0),
                           .missing = settings->missing,
                           .has_data_keys = true};
}
