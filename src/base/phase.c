#include "base/phase.h"

#include <string.h>
#include <time.h>

enum { MAX_PHASE_DEPTH = 16 };

const char *const mfp_phase_names[MFP_PHASE_COUNT] = {"set-up",    "data",  "forward", "backward", "exchange",
                                                      "optimiser", "solve", "scoring", "output"};

static struct {
  MfpPhase stack[MAX_PHASE_DEPTH];
  int depth;
  double last_switch_time, seconds[MFP_PHASE_COUNT];
  PetscLogEvent events[MFP_PHASE_COUNT];
} timers;

double MfpGetTime(void)
{
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

/// Adds the time since the last phase change to the current phase, and returns that phase.
static MfpPhase AccumulateElapsedTime(void)
{
  const MfpPhase phase = timers.stack[timers.depth % MAX_PHASE_DEPTH];
  const double now = MfpGetTime();
  timers.seconds[phase] += now - timers.last_switch_time;
  timers.last_switch_time = now;
  return phase;
}

PetscErrorCode MfpPhaseResetTimers(void)
{
  PetscFunctionBegin;
  memset(&timers, 0, sizeof timers);
  for (int phase = 0; phase < MFP_PHASE_COUNT; phase++)
    PetscCall(PetscLogEventRegister(mfp_phase_names[phase], PETSC_OBJECT_CLASSID, &timers.events[phase]));
  timers.last_switch_time = MfpGetTime();
  PetscFunctionReturn(PETSC_SUCCESS);
}

void MfpPhaseBegin(MfpPhase phase)
{
  if (AccumulateElapsedTime() == MFP_PHASE_SCORING && phase == MFP_PHASE_FORWARD) phase = MFP_PHASE_SCORING;
  timers.stack[++timers.depth % MAX_PHASE_DEPTH] = phase;
  (void)PetscLogEventBegin(timers.events[phase], 0, 0, 0, 0);
}

void MfpPhaseEnd(void)
{
  const MfpPhase phase = AccumulateElapsedTime();
  (void)PetscLogEventEnd(timers.events[phase], 0, 0, 0, 0);
  timers.depth--;
}

void MfpPhaseStopTimers(double seconds[static MFP_PHASE_COUNT])
{
  while (timers.depth > 0) MfpPhaseEnd();
  AccumulateElapsedTime();
  memcpy(seconds, timers.seconds, sizeof timers.seconds);
}
