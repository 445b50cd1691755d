/// Internal declarations of io/store.
#pragma once

#include <jansson.h>

#include "io/store/checkpoint.h"
#include "io/store/disk.h"

/// The format version of every output file. Increment it only for a change that an older release would
/// misread.
enum { MFP_FORMAT_VERSION = 2 };

/// resolved.in starts with this text, followed by the run hash.
#define MFP_RESOLVED_HEADER "# Every setting of run "

/// A line of resolved.in, if the run keeps the defaults of the release that began it.
#define MFP_FORMER_DEFAULTS_COMMENT "# Begun by release 0.1.0, whose defaults apply.\n"

/// An array that is registered for checkpoints.
typedef struct {
  const char *name;
  MfpSlab slab;
  const void *values;
} MfpCheckpointArray;

/// An output of a run that has no output directory.
typedef struct MfpMemoryOutput {
  const char *name;
  MfpFileImage image;
  struct MfpMemoryOutput *next;
} MfpMemoryOutput;

/// The size of a 64-bit hash in hexadecimal, with its terminator.
constexpr int MFP_HASH_TEXT_SIZE = 17;

struct MfpRunState {
  int rank;
  double start_time;
  double initial_resident_bytes; ///< the process's anonymous memory before the task allocates
  double initial_peak_bytes;     ///< its peak resident memory until then
  const char *task;
  uint64_t model_checksum, input_checksum; ///< of run.load; of run.load and the data combined
  char identity[MFP_HASH_TEXT_SIZE], data_checksum[MFP_HASH_TEXT_SIZE];
  /// On rank 0, this run's hash as stored in the output directory, possibly by an earlier release.
  char stored_identity[MFP_HASH_TEXT_SIZE];
  const char *deck_path;         ///< nullptr if there is no deck file
  const char *display_directory; ///< run.output, relative to the working directory if it is below it
  bool has_begun;                ///< the run has locked its directory and has work to do
  bool is_extension;             ///< the directory holds finished results, which stay until this run finishes
  json_t *metrics, *files;       ///< the task's scalar results; an object whose keys name the outputs
  MfpMemoryOutput *memory_outputs;
  const char *former_deck;  ///< the resolved.in of release 0.1.0, while the task is set up with its defaults
  bool has_former_defaults; ///< that deck belongs to this run

  MfpFile resume_file; ///< the checkpoint from which the run resumes
  MfpCheckpointArray *arrays;
  int array_count;
  int poll_count, poll_stride; ///< polls since the last synchronization, and between two synchronizations
  double last_sync_time, last_write_time, write_seconds;
};

// identity.c

/// Collective. Computes the run hash, and fails unless it is the same on every rank.
PetscErrorCode MfpRunComputeIdentity(MfpRun run, uint64_t data_checksum);

/// Sets `matches` if a file with `identity` and the resolved deck `saved_deck` belongs to this run, whether
/// this release or an earlier one wrote it.
PetscErrorCode MfpRunMatchIdentity(MfpRun run, const char *identity, const char *saved_deck, bool *matches);

/// Sets `matches` if `text`, the contents of a resolved.in, belongs to this run, and then records its hash.
PetscErrorCode MfpRunMatchResolvedDeck(MfpRun run, const char *text, bool *matches);

// memory.c

/// Returns a field of /proc/self/status, such as "VmHWM", in bytes; 0 if it is unavailable.
double MfpGetProcessMemory(const char *field);

/// Collective. Fails if the allocated and declared memory exceeds a limit. Under --check, logs the estimate.
PetscErrorCode MfpRunCheckTotalMemory(MfpRun run);

// directory.c

/// Returns the path of the file `name` in the output directory.
PetscErrorCode MfpDirectoryGetPath(MfpRun run, MfpPool pool, const char *name, const char **path);

/// Rank 0 only. Sets `text` to the contents of resolved.in, or to "" if there is none.
PetscErrorCode MfpDirectoryReadResolvedDeck(MfpRun run, const char **text);

/// Sets run.output to its default if the user did not set it.
PetscErrorCode MfpDirectoryChoose(MfpRun run);

/// Rank 0 only. Creates and locks the output directory.
PetscErrorCode MfpDirectoryLock(MfpRun run);

/// Collective. Fails unless every rank sees the directory that rank 0 locked.
PetscErrorCode MfpDirectoryCheckShared(MfpRun run);

// archive.c

/// The prefix of an output while an extension of a finished run has not finished.
#define MFP_PENDING_PREFIX ".pending-"

/// Returns whether `name` is the name of an output that MfpArchivePrepareDirectory recognizes.
bool MfpIsOutputName(const char *name);

/// Rank 0 only. Fails if the output directory is an input, whose next reader would take the results for data.
PetscErrorCode MfpArchiveCheckInputs(MfpRun run);

/// Rank 0 only. Removes incomplete files, and moves the outputs of a different run to previous/N/.
PetscErrorCode MfpArchivePrepareDirectory(MfpRun run);

// provenance.c

/// Collective. Writes the attributes of a file of a `kind`: results, model or checkpoint.
PetscErrorCode MfpRunWriteProvenance(MfpRun run, MfpFile file, const char *kind);

/// Collective. Opens a file, and fails unless it is of that `kind` and in a supported format version.
PetscErrorCode MfpRunOpenFileOfKind(MfpRun run, const char *kind, const char *path, uint64_t *checksum,
                                    bool *is_newer_format, MfpFile *file);

// output.c

/// Rank 0 only. Replaces the finished results with the pending outputs of an extension, or discards those if
/// the run stopped.
PetscErrorCode MfpRunResolvePendingOutputs(MfpRun run);

// migration.c

/// Collective. Calls `task`, with the defaults of release 0.1.0 if it resumes a run of that release.
PetscErrorCode MfpMigrationCallTask(MfpRun run, PetscErrorCode (*task)(MfpRun));

// checkpoint.c

/// Collective. Opens the newest valid checkpoint of this run, if any, and starts the checkpoint timers.
PetscErrorCode MfpCheckpointBegin(MfpRun run);

// summary.c

/// Transfers a reference to `value`, which may be nullptr, to the pool.
PetscErrorCode MfpPoolAdoptJson(MfpPool pool, json_t *value);

/// What the output directory holds of this run.
typedef enum : int {
  MFP_RESULTS_INCOMPLETE,
  MFP_RESULTS_SHORTER, ///< finished results of fewer iterations than are requested
  MFP_RESULTS_FINISHED
} MfpResultsStatus;

/// Rank 0 only. Inspects the stored summary and the files that it lists. Prints it if the run is finished,
/// and otherwise removes summary.json.
PetscErrorCode MfpSummaryInspect(MfpRun run, MfpResultsStatus *status);

/// Collective. Writes summary.json and prints it.
PetscErrorCode MfpSummaryWrite(MfpRun run);

/// Rank 0 only. Reports a stop before MfpRunBegin, in summary.json unless the directory already has one.
PetscErrorCode MfpSummaryWriteEarlyStop(MfpRun run);
