/// HDF5 files, opened and written collectively. Dataset names are paths such as "train/loss"; intermediate
/// groups are created automatically.
#pragma once

#include "base/ranks.h"
#include "io/deck/deck.h"

enum { MFP_MAX_DIMENSION_COUNT = 5 };

typedef enum { MFP_FLOAT64, MFP_FLOAT32, MFP_INT64 } MfpNumberType;

/// A global array and this rank's hyperslab (`box`), which is contiguous in memory and may be empty.
typedef struct {
  MfpNumberType type;  ///< the type in memory; reading converts to it
  int dimension_count; ///< 0 for a scalar
  int64_t shape[MFP_MAX_DIMENSION_COUNT];
  MfpRange box[MFP_MAX_DIMENSION_COUNT];
  bool replicated;  ///< `box` is ignored: rank 0 writes the array, and every rank reads all of it
  const char *axes; ///< optional names of the dimensions, "window,lead,channel", stored as an attribute
} MfpSlab;

/// A replicated array, as in MFP_REPLICATED(MFP_FLOAT64, "step,channel", steps, channels).
#define MFP_REPLICATED(number_type, axis_names, ...) \
  ((MfpSlab){.type = (number_type),                  \
             .axes = (axis_names),                   \
             .replicated = true,                     \
             .shape = {__VA_ARGS__},                 \
             .dimension_count = sizeof((int64_t[]){__VA_ARGS__}) / sizeof(int64_t)})
#define MFP_SCALAR(number_type) ((MfpSlab){.type = (number_type), .replicated = true})

typedef struct MfpFile_ *MfpFile;

/// Collective. Creates the dataset on the first call with `name`, and writes this rank's box. Later calls
/// write further boxes.
PetscErrorCode MfpFileWrite(MfpFile file, const char *name, MfpSlab slab, const void *values);

/// Collective. Fails unless the dataset has the slab's shape.
PetscErrorCode MfpFileRead(MfpFile file, const char *name, MfpSlab slab, void *values);

/// Collective. Sets `dimension_count` and `shape`; `dimension_count` is -1 if the dataset does not exist.
PetscErrorCode MfpFileGetShape(MfpFile file, const char *name, MfpSlab *slab);

/// Collective. Every rank passes, or receives, the same strings.
PetscErrorCode MfpFileWriteStrings(MfpFile file, const char *name, MfpList strings);
PetscErrorCode MfpFileReadStrings(MfpFile file, const char *name, MfpPool pool, MfpList *strings);

/// Collective. A written file is renamed to its final path only here, once it is complete. Sets *file to
/// nullptr.
PetscErrorCode MfpFileClose(MfpFile *file);

/// Returns whether an HDF5 write has failed. HDF5 then crashes in MPI_Finalize when it retries closing the
/// file.
bool MfpFileHasWriteFailed(void);

/// Collective. Creates a file for the absolute `path`. If `pool` is destroyed before MfpFileClose, the file
/// is discarded. `with_checksum` appends a checksum trailer. If `backup_path` is not nullptr, a replaced file
/// is renamed to it.
PetscErrorCode MfpFileCreate(MfpPool pool, MPI_Comm comm, const char *path, bool with_checksum,
                             const char *backup_path, MfpFile *created);

/// The contents of a file in memory.
typedef struct {
  char *bytes;
  int64_t byte_count;
} MfpFileImage;

/// Collective. Creates a file that exists only in memory, where every rank holds all of it. MfpFileClose
/// fills `image` from `pool`. `name` is for error messages.
PetscErrorCode MfpFileCreateInMemory(MfpPool pool, MPI_Comm comm, const char *name, bool with_checksum,
                                     MfpFileImage *image, MfpFile *created);

/// Collective. Opens a file for reading and returns its `checksum`. Fails if it is not HDF5, is corrupt, or
/// has no trailer although `require_checksum` is set.
PetscErrorCode MfpFileOpen(MfpPool pool, MPI_Comm comm, const char *path, bool require_checksum,
                           uint64_t *checksum, MfpFile *opened);

/// Collective. Access attributes of the root group. A missing attribute reads as "" or 0.
PetscErrorCode MfpFileSetText(MfpFile file, const char *name, const char *text);
PetscErrorCode MfpFileGetText(MfpFile file, const char *name, MfpPool pool, const char **text);
PetscErrorCode MfpFileSetInteger(MfpFile file, const char *name, int64_t value);
PetscErrorCode MfpFileGetInteger(MfpFile file, const char *name, int64_t *value);
