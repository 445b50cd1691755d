/// One step of a time grid.
#pragma once

#include <stdint.h>

typedef struct {
  int64_t index;     ///< The step from t_index to t_(index + 1).
  double time, size; ///< t and h
  bool is_last;      ///< The step ends at the horizon.
  bool is_saved;     ///< A backward pass will follow.
} MfpStep;
