/// What the values of a whole column show about whether it is the time.
#pragma once

#include "io/series/formats/frame_reader.h"

/// Statistics of a column's numbers. A step is the difference between consecutive numbers of one series.
typedef struct {
  int64_t count, rise_count, fall_count, repeat_count;
  int64_t min_step_count; ///< the steps in the main direction that are about `min_step` long
  double min, max, min_step;
  double typical; ///< a value from the first rows
  bool is_integer;
  bool is_one_way;     ///< at least four in five nonzero steps have the same direction
  bool is_even;        ///< one-way, and most steps in that direction are about `min_step` long
  bool is_permutation; ///< as many integers as there are in its range, in each series
} MfpColumnProfile;

MfpColumnProfile MfpColumnProfileCompute(const MfpFrameReader *reader, int column);

/// Returns the pattern under which a column's numbers are dates, such as "%Y%m", or nullptr.
const char *MfpColumnInferDatePattern(const MfpFrame *frame, int column);

/// Returns true if the numbers end in a month, day, week or year, although they follow no known pattern.
bool MfpColumnResemblesDates(const MfpFrame *frame, int column, const MfpColumnProfile *profile);

/// Returns true if a column holds dates as digits, or evenly spaced Unix times, whatever its name is.
bool MfpColumnHoldsDates(const MfpFrameReader *reader, int column);

/// For a frame in which no name or text shows the time: sets `column` to one whose values do, or to -1. Fails
/// if there is none, but some column may be the time.
PetscErrorCode MfpFindTimeByValues(const MfpFrameReader *reader, int *column);
