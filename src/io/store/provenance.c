/// The provenance attributes of every HDF5 output file.
#include <hdf5.h>

#include "io/store/private.h"

static PetscErrorCode DescribeLibraries(MfpPool pool, const char **text)
{
  char mpi[MPI_MAX_LIBRARY_VERSION_STRING];
  PetscInt petsc[3];
  unsigned hdf5[3];
  int length;

  PetscFunctionBegin;
  PetscCallMPI(MPI_Get_library_version(mpi, &length));
  PetscCall(PetscGetVersionNumber(&petsc[0], &petsc[1], &petsc[2], nullptr));
  H5get_libversion(&hdf5[0], &hdf5[1], &hdf5[2]);
  PetscCall(MfpFormatString(pool, text, "%.*s, PETSc %d.%d.%d, SUNDIALS %s, HDF5 %u.%u.%u",
                            (int)strcspn(mpi, ",\n"), mpi, (int)petsc[0], (int)petsc[1], (int)petsc[2],
                            SUNDIALS_VERSION, hdf5[0], hdf5[1], hdf5[2]));
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpRunWriteProvenance(MfpRun run, MfpFile file, const char *kind)
{
  const char *deck, *libraries;
  MfpPool scratch;
  int rank_count;

  PetscFunctionBegin;
  PetscCallMPI(MPI_Comm_size(run->comm, &rank_count));
  PetscCall(MfpPoolCreate(run->pool, &scratch));
  PetscCall(MfpDeckRender(run->deck, MFP_DECK_RESOLVED, scratch, &deck));
  PetscCall(DescribeLibraries(scratch, &libraries));
  // Parallel HDF5 deadlocks if the ranks write attributes of different sizes.
  PetscCall(MfpBroadcastString(scratch, run->comm, &deck));
  PetscCall(MfpBroadcastString(scratch, run->comm, &libraries));
  const char *const attributes[][2] = {{"format", "mfp_hpc"},
                                       {"kind", kind},
                                       {"task", run->state->task},
                                       {"code_version", MFP_VERSION},
                                       {"libraries", libraries},
                                       {"identity", run->state->identity},
                                       {"data_checksum", run->state->data_checksum},
                                       {"deck", deck}};
  for (size_t a = 0; a < sizeof attributes / sizeof *attributes; a++)
    PetscCall(MfpFileSetText(file, attributes[a][0], attributes[a][1]));
  PetscCall(MfpFileSetInteger(file, "format_version", MFP_FORMAT_VERSION));
  PetscCall(MfpFileSetInteger(file, "ranks", rank_count));
  PetscCall(MfpPoolDestroy(&scratch));
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpRunOpenFileOfKind(MfpRun run, const char *kind, const char *path, uint64_t *checksum,
                                    bool *is_newer_format, MfpFile *file)
{
  const char *format, *stored_kind, *code_version;
  int64_t version;

  PetscFunctionBegin;
  *is_newer_format = false;
  PetscCall(MfpFileOpen(run->pool, run->comm, path, strcmp(kind, "checkpoint") == 0, checksum, file));
  PetscCall(MfpFileGetText(*file, "format", run->pool, &format));
  PetscCall(MfpFileGetText(*file, "kind", run->pool, &stored_kind));
  PetscCall(MfpFileGetText(*file, "code_version", run->pool, &code_version));
  PetscCall(MfpFileGetInteger(*file, "format_version", &version));
  MfpCheck(strcmp(format, "mfp_hpc") == 0 && version > 0, run->comm, "%s was not written by mfp_hpc", path);
  *is_newer_format = version > MFP_FORMAT_VERSION;
  MfpCheck(!*is_newer_format, run->comm,
           "%s is in a newer format (version %" PRId64
           ", from mfp_hpc %s) than this release reads (up to %d)",
           path, version, code_version, MFP_FORMAT_VERSION);
  MfpCheck(strcmp(stored_kind, kind) == 0, run->comm, "%s is a %s file, and a %s file is needed", path,
           stored_kind, kind);
  PetscFunctionReturn(PETSC_SUCCESS);
}
