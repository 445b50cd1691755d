/// Expands user-supplied paths into lists of data files.
#pragma once

#include "io/deck/deck.h"
#include "io/text/names.h"

#define MFP_HDF5_EXTENSIONS "h5|hdf5|hdf|he5|nc|nc4"

/// Appends the files of a file, directory or glob `path`, sorted by name and without duplicates. A compressed
/// file is skipped if its decompressed copy is listed too. If nothing matches, the error message quotes
/// `source`, which may be nullptr.
PetscErrorCode MfpPathListFiles(const char *path, const char *source, MfpNames *files);

/// Returns true if a directory or archive entry has a data extension and is neither hidden nor a README.
bool MfpPathIsDataFile(const char *path);

bool MfpPathIsCompressed(const char *path);

/// Returns true if the extension, ignoring a compression suffix, is in the list `extensions` ("csv|tsv").
bool MfpPathHasExtension(const char *path, const char *extensions);

/// Returns the length of `path` without its format and compression extensions.
int MfpPathGetStemLength(const char *path);

/// Returns the part of `path` after the last slash.
const char *MfpPathGetFileName(const char *path);
