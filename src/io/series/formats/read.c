// Dispatches each path to the reader of its format.
#include "io/series/formats/readers.h"

#include "io/text/paths.h"

#include <string.h>

static PetscErrorCode ReadText(MfpSource *source, void *context)
{
  MfpRawData *raw = context;
  const int64_t previous_series_count = raw->series_count;

  PetscFunctionBegin;
  PetscCall(MfpRawDataBeginFile(raw, source->path));
  MfpCheck(!MfpPathHasExtension(source->path, MFP_HDF5_EXTENSIONS), PETSC_COMM_SELF,
           "%s is HDF5; unpack it first", source->path);
  if (MfpPathHasExtension(source->path, "ts")) PetscCall(MfpReadTs(raw, source));
  else if (MfpPathHasExtension(source->path, "tsf")) PetscCall(MfpReadTsf(raw, source));
  else if (MfpPathHasExtension(source->path, "arff")) PetscCall(MfpReadArff(raw, source));
  else PetscCall(MfpReadDelimited(raw, source));
  if (raw->series_count == previous_series_count)
    PetscCall(MfpRawDataAddNote(raw, "%s has no rows of data", source->path));
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode ServeText(MfpChunkServer *server, MfpSource *source, const void *settings)
{
  return (MfpPathHasExtension(source->path, "ts") ? MfpServeTs : MfpServeDelimited)(server, source, settings);
}

PetscErrorCode MfpServeFileReader(MPI_Comm comm, const MfpDataSettings *settings)
{
  return MfpChunksServe(comm, MfpDataSettingsGetEncoding(settings), ServeText, settings);
}

static PetscErrorCode ReadFile(MfpRawData *raw, const char *path)
{
  PetscFunctionBegin;
  if (!strncmp(path, "builtin:", 8)) PetscCall(MfpReadBuiltin(raw, path));
  else if (MfpPathHasExtension(path, MFP_HDF5_EXTENSIONS) && !MfpPathIsCompressed(path))
    PetscCall(MfpReadHdf5(raw, path));
  else PetscCall(MfpSourceForEach(path, MfpDataSettingsGetEncoding(raw->settings), ReadText, raw));
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode ListFiles(MfpList paths, const char *source, MfpNames *files)
{
  int index;

  PetscFunctionBegin;
  for (int k = 0; k < paths.count; k++) {
    if (!strncmp(paths.items[k], "builtin:", 8)) PetscCall(MfpNamesAdd(files, paths.items[k], &index));
    else PetscCall(MfpPathListFiles(paths.items[k], source, files));
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpRawDataReadFiles(MfpRawData *raw)
{
  MfpNames files = {raw->pool}, test_files = {raw->pool};

  PetscFunctionBegin;
  PetscCall(ListFiles(raw->settings->path, raw->settings->source, &files));
  PetscCall(ListFiles(raw->settings->test_path, raw->settings->source, &test_files));
  MfpProgress progress = MfpProgressBegin(PETSC_COMM_SELF, "file", 0, files.count);
  for (int k = 0; k < files.count && !raw->time_parser.needs_reread; k++) {
    PetscCall(MfpProgressUpdate(&progress, k));
    if (MfpNamesFind(&test_files, MfpNamesGet(&files, k)) < 0)
      PetscCall(ReadFile(raw, MfpNamesGet(&files, k)));
  }
  MfpCheck(raw->files.count, PETSC_COMM_SELF,
           "every file of data.path is also in data.test_path, so none is left to train on");
  MfpCheck(raw->series_count || raw->time_parser.needs_reread, PETSC_COMM_SELF, "%s has no rows of data",
           MfpNamesGet(&raw->files, 0));
  raw->is_reading_test = true;
  for (int k = 0; k < test_files.count && !raw->time_parser.needs_reread; k++)
    PetscCall(ReadFile(raw, MfpNamesGet(&test_files, k)));
  PetscFunctionReturn(PETSC_SUCCESS);
}
