// builtin:worm: simulated postures of crawling worms, as the weights of six eigenworm modes.
//
// A bending wave travels along the body, so modes 1 and 2 turn on a circle with the wave's phase, and modes 4
// and 5 with its double. Now and then the wave reverses, and a reversal often ends in a turn: a pulse in the
// body's overall curvature, mode 3, that damps the wave. Speed, amplitude and mode 6 drift as
// Ornstein-Uhlenbeck processes, and each mode is observed with noise. Times are in frames, at 16 a second.
#include "io/series/formats/readers.h"

#include "backend/cpu/random.h"
#include "io/series/formats/columns.h"

#include <string.h>

enum { WORM_COUNT = 24, FRAME_COUNT = 3000, MODE_COUNT = 6 };
enum { SPEED, AMPLITUDE, CURVATURE, TAIL, DRIFT_COUNT, NORMAL_COUNT = DRIFT_COUNT + MODE_COUNT };
enum { SWITCH, TURN, SIDE, UNIFORM_COUNT };

typedef struct {
  double frequency, amplitude; // of the bending wave; the frequency is in radians per frame
  double phase, direction, drift[DRIFT_COUNT];
  bool is_reversing;
  double turn_side, frames_since_turn;
} Worm;

static void AdvanceWorm(Worm *worm, const double *normal, const double *uniform)
{
  static const double correlation_time[DRIFT_COUNT] = {80, 50, 40, 10}; // frames
  const double forward_frames = 400, reversal_frames = 50, turn_probability = 0.6;
  for (int k = 0; k < DRIFT_COUNT; k++)
    worm->drift[k] += -worm->drift[k] / correlation_time[k] + sqrt(2 / correlation_time[k]) * normal[k];
  if (uniform[SWITCH] < 1 / (worm->is_reversing ? reversal_frames : forward_frames)) {
    if (worm->is_reversing && uniform[TURN] < turn_probability && worm->frames_since_turn > 80)
      worm->frames_since_turn = 0, worm->turn_side = uniform[SIDE] < 0.75 ? 1 : -1;
    worm->is_reversing = !worm->is_reversing;
  }
  worm->frames_since_turn++;
  worm->direction += ((worm->is_reversing ? -1 : 1) - worm->direction) / 5;
  worm->phase += worm->direction * worm->frequency * (1 + 0.1 * worm->drift[SPEED]);
}

static void ObserveModes(const Worm *worm, const double *noise, double *mode)
{
  const double turn = exp(-pow((worm->frames_since_turn - 30) / 12, 2)), bend = worm->turn_side * turn;
  const double wave = worm->amplitude * (1 + 0.08 * worm->drift[AMPLITUDE]) * (1 - 0.5 * turn),
               phase = worm->phase;
  mode[0] = wave * cos(phase);
  mode[1] = 0.85 * wave * sin(phase);
  mode[2] = 11 * bend + 1.2 * worm->drift[CURVATURE] + 0.3 * wave * sin(phase + 0.8);
  mode[3] = 0.22 * wave * cos(2 * phase + 0.5) + 2 * bend * cos(phase);
  mode[4] = 0.14 * wave * sin(2 * phase) + 0.4 * worm->direction;
  mode[5] = 0.07 * wave * cos(3 * phase) + 0.25 * worm->drift[TAIL];
  for (int k = 0; k < MODE_COUNT; k++) mode[k] += 0.15 * noise[k];
}

static PetscErrorCode SimulateWorm(MfpRawData *raw, int worm_index, const int *columns, double *normal,
                                   double *uniform)
{
  char name[16];
  double mode[MODE_COUNT];

  PetscFunctionBegin;
  MFP_SIMD(MfpRandomNormal)
  ((MfpRandomStream){.purpose = MFP_DRAW_DATA, .sample = (uint32_t)worm_index}, 0, FRAME_COUNT * NORMAL_COUNT,
   1, normal);
  MFP_SIMD(MfpRandomUniform)
  ((MfpRandomStream){.purpose = MFP_DRAW_DATA, .sample = (uint32_t)worm_index, .component = 1}, 0,
   FRAME_COUNT * UNIFORM_COUNT, uniform);
  Worm worm = {.frequency = 0.15 + 0.08 * uniform[TURN],
               .amplitude = 5 + 2 * uniform[SIDE],
               .phase = 3 * normal[DRIFT_COUNT],
               .direction = 1,
               .frames_since_turn = FRAME_COUNT};
  snprintf(name, sizeof name, "worm%02d", worm_index + 1);
  PetscCall(MfpRawDataAddSeries(raw, name, false));
  MfpRawSeries *series = &raw->series[raw->series_count - 1];
  for (int frame = 0; frame < FRAME_COUNT; frame++) {
    AdvanceWorm(&worm, normal + frame * NORMAL_COUNT, uniform + frame * UNIFORM_COUNT);
    ObserveModes(&worm, normal + frame * NORMAL_COUNT + DRIFT_COUNT, mode);
    PetscCall(
        MfpRawSeriesAppendRows(raw, series, 1, MfpTimestampParserConvertNumber(&raw->time_parser, frame)));
    for (int k = 0; k < MODE_COUNT; k++) {
      MfpColumn *column = &raw->columns[columns[k]];
      MfpColumnCountNumber(column, mode[k]);
      // Rounding makes the data independent of the last bits of sin and exp, which differ between machines.
      if (column->slot >= 0)
        series->values[frame * series->slot_count + column->slot] = round(100 * mode[k]) / 100;
    }
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpReadBuiltin(MfpRawData *raw, const char *name)
{
  int columns[MODE_COUNT];
  double *normal, *uniform;

  PetscFunctionBegin;
  MfpCheck(MfpWordIsInList(name, "builtin:worm"), PETSC_COMM_SELF,
           "there is no %s; the only built-in data is builtin:worm", name);
  raw->is_simulated = true;
  PetscCall(MfpRawDataBeginFile(raw, name));
  PetscCall(MfpTimestampParserSetNumericAxis(&raw->time_parser, name, 0, raw->settings->time_unit, 0));
  for (int k = 0; k < MODE_COUNT; k++)
    PetscCall(MfpColumnsFindOrAdd(raw, (char[]){'a', (char)('1' + k), '\0'}, true, &columns[k]));
  PetscCall(MfpAllocate(raw->pool, FRAME_COUNT * NORMAL_COUNT, &normal));
  PetscCall(MfpAllocate(raw->pool, FRAME_COUNT * UNIFORM_COUNT, &uniform));
  for (int worm_index = 0; worm_index < WORM_COUNT; worm_index++)
    PetscCall(SimulateWorm(raw, worm_index, columns, normal, uniform));
  PetscFunctionReturn(PETSC_SUCCESS);
}
