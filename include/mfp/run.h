/// Runs of a deck, inside a program of one's own.
#ifndef MFP_RUN_H
#define MFP_RUN_H

#include <mpi.h>
#include <stdbool.h>
#include <stdint.h>

#include "mfp/status.h"
#include "mfp/table.h"

#ifdef __cplusplus
extern "C" {
#endif

/// Flags of MfpRunDeck.
enum {
  MFP_QUIET = 1,     ///< print nothing; run.log is still written
  MFP_CHECK_ONLY = 2 ///< as --check
};

typedef struct {
  bool finished;     ///< false if it was only checked, or stopped at a checkpoint; the same call resumes it
  char folder[4096]; ///< run.output, as an absolute path
} MfpRunOutcome;

/// Collective. Does what `mfp_hpc DECK OVERRIDES...` does, on `comm`. The overrides are "section.key=value"
/// and end with NULL. Any of `deck`, `overrides` and `outcome` may be NULL.
MfpStatus MfpRunDeck(MPI_Comm comm, const char *deck, const char *const overrides[], int flags,
                     MfpRunOutcome *outcome);

/// A run with further options. Members that are not needed stay zero.
typedef struct {
  const char *deck;
  const char *const *overrides;
  int flags;
  const MfpInputTable *table; ///< replaces data.path. If it is set, it is set on every rank; rank 0 reads it
  /// Receives the progress of a long phase, up to ten times a second. `total_count` is 0 if it is unknown,
  /// and `metrics` may be empty. A nonzero result on any rank stops the run.
  int (*report_progress)(void *context, const char *unit, int64_t completed_count, int64_t total_count,
                         const char *metrics);
  /// If set, the run has no output directory and no checkpoints. At its end every rank receives each output
  /// file, such as "model.h5" or "summary.json". The bytes are valid only during the call.
  void (*receive_output)(void *context, const char *name, const void *bytes, int64_t byte_count);
  void *context; ///< passed to both functions
} MfpRunRequest;

/// Collective. MfpRunDeck with the options of `request`.
MfpStatus MfpRunRequestExecute(MPI_Comm comm, const MfpRunRequest *request, MfpRunOutcome *outcome);

/// Collective. Reads a number of the folder's summary.json, such as "cost" or "observables.energy".
MfpStatus MfpSummaryRead(MPI_Comm comm, const char *folder, const char *name, double *value);

#ifdef __cplusplus
}
#endif

#endif
