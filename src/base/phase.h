/// Phase timers. Phases nest, and time is attributed to the innermost phase only. Each phase is also a PETSc
/// event, so -log_view reports it.
#pragma once

#include "base/error.h"

typedef enum {
  MFP_PHASE_OTHER, ///< time outside every other phase
  MFP_PHASE_DATA,
  MFP_PHASE_FORWARD,
  MFP_PHASE_BACKWARD,
  MFP_PHASE_EXCHANGE,
  MFP_PHASE_OPTIMISER,
  MFP_PHASE_SOLVE,   ///< Riccati equations and regressions
  MFP_PHASE_SCORING, ///< validation and testing, including their forward passes
  MFP_PHASE_OUTPUT,
  MFP_PHASE_COUNT
} MfpPhase;

/// Returns the time of a monotonic clock in seconds.
double MfpGetTime(void);

/// Resets the timers at the start of a run.
PetscErrorCode MfpPhaseResetTimers(void);

void MfpPhaseBegin(MfpPhase phase);
void MfpPhaseEnd(void);

/// Ends all open phases, and returns this rank's `seconds` in each phase since the timers were reset.
void MfpPhaseStopTimers(double seconds[static MFP_PHASE_COUNT]);

extern const char *const mfp_phase_names[MFP_PHASE_COUNT];
