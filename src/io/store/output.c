/// Creates a run's outputs: in the output directory, or in memory if there is none.
#include <stdlib.h>
#include <unistd.h>

#include "base/phase.h"
#include "io/store/private.h"

static PetscErrorCode RecordOutputName(MfpRun run, const char *name)
{
  PetscFunctionBegin;
  PetscCheck(run->state->has_begun && MfpIsOutputName(name), run->comm, PETSC_ERR_PLIB,
             "%s is written before MfpRunBegin, or matches no pattern in io/store/archive.c", name);
  json_object_set_new(run->state->files, name, json_null());
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// An extension writes its results under pending names, so that a stop leaves the finished ones intact.
static bool IsPending(MfpRun run, const char *name)
{
  return run->state->is_extension && !strchr(name, '/') && strcmp(name, "resolved.in") != 0 &&
         strcmp(name, "summary.json") != 0;
}

static PetscErrorCode GetOutputPath(MfpRun run, const char *name, const char **path)
{
  return MfpFormatString(run->pool, path, "%s/%s%s", run->settings.output,
                         IsPending(run, name) ? MFP_PENDING_PREFIX : "", name);
}

static PetscErrorCode AddMemoryOutput(MfpRun run, const char *name, MfpFileImage **image)
{
  MfpMemoryOutput *output;

  PetscFunctionBegin;
  PetscCall(MfpAllocate(run->pool, 1, &output));
  PetscCall(MfpFormatString(run->pool, &output->name, "%s", name));
  output->next = run->state->memory_outputs;
  run->state->memory_outputs = output;
  *image = &output->image;
  PetscFunctionReturn(PETSC_SUCCESS);
}

void MfpRunVisitOutputs(MfpRun run, MfpOutputVisitor visit, void *context)
{
  for (const MfpMemoryOutput *output = run->state->memory_outputs; output; output = output->next)
    visit(context, output->name, output->image.bytes, output->image.byte_count);
}

PetscErrorCode MfpRunCreateFile(MfpRun run, const char *name, MfpFile *file)
{
  const bool is_model = strcmp(name, "model.h5") == 0;

  PetscFunctionBegin;
  MfpPhaseBegin(MFP_PHASE_OUTPUT);
  PetscCall(RecordOutputName(run, name));
  if (run->settings.output) {
    const char *path, *parent;
    PetscCall(GetOutputPath(run, name, &path));
    PetscCall(MfpDiskGetParent(run->pool, path, &parent));
    if (strchr(name, '/')) MfpCallOnRoot(run->comm, MfpDiskCreateDirectories(parent));
    PetscCall(MfpFileCreate(run->pool, run->comm, path, is_model, nullptr, file));
  } else {
    MfpFileImage *image;
    PetscCall(AddMemoryOutput(run, name, &image));
    PetscCall(MfpFileCreateInMemory(run->pool, run->comm, name, is_model, image, file));
  }
  PetscCall(MfpRunWriteProvenance(run, *file, is_model ? "model" : "results"));
  MfpPhaseEnd();
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode WriteTextToString(MfpPool pool, PetscErrorCode (*write)(FILE *, void *), void *data,
                                        const char **text)
{
  char *buffer;
  size_t size;

  PetscFunctionBegin;
  FILE *stream = open_memstream(&buffer, &size);
  PetscCheck(stream, PETSC_COMM_SELF, PETSC_ERR_MEM, "out of memory");
  PetscErrorCode error_code = write(stream, data);
  const bool is_complete = !(ferror(stream) | fclose(stream)) && size < INT_MAX;
  if (!error_code && is_complete) error_code = MfpFormatString(pool, text, "%s", buffer);
  free(buffer);
  PetscCall(error_code);
  MfpCheck(is_complete, PETSC_COMM_SELF,
           "a text output does not fit in memory, or exceeds 2 GiB; set run.output");
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpRunWriteText(MfpRun run, const char *name, PetscErrorCode (*write)(FILE *, void *),
                               void *data)
{
  PetscFunctionBegin;
  MfpPhaseBegin(MFP_PHASE_OUTPUT);
  PetscCall(RecordOutputName(run, name));
  if (run->settings.output) {
    const char *path;
    PetscCall(GetOutputPath(run, name, &path));
    MfpCallOnRoot(run->comm, MfpDiskWriteText(run->pool, path, write, data));
  } else {
    const char *text = "";
    MfpFileImage *image;
    MfpCallOnRoot(run->comm, WriteTextToString(run->pool, write, data, &text));
    PetscCall(MfpBroadcastString(run->pool, run->comm, &text));
    PetscCall(AddMemoryOutput(run, name, &image));
    *image = (MfpFileImage){.bytes = (char *)text, .byte_count = (int64_t)strlen(text)};
  }
  MfpPhaseEnd();
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpRunResolvePendingOutputs(MfpRun run)
{
  const char *name, *pending_path, *path;
  json_t *value;

  PetscFunctionBegin;
  json_object_foreach(run->state->files, name, value)
  {
    if (!IsPending(run, name)) continue;
    PetscCall(GetOutputPath(run, name, &pending_path));
    PetscCall(MfpDirectoryGetPath(run, run->pool, name, &path));
    if (run->stopped) unlink(pending_path);
    else PetscCall(MfpDiskCommit(pending_path, path, nullptr));
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}
