/// Recognizes the rows that a saved model was trained on in a later version of the data, such as a file with
/// rows appended or removed. The model stores hashes of a few short runs of rows of each series.
#pragma once

#include "io/series/dataset.h"

/// Collective. Stores the hashes, each with its distance to the last row that must not be scored: the last
/// validation row or, if `includes_test_rows`, the last row.
PetscErrorCode MfpTrainedRowsSave(MfpPool pool, const MfpDataset *data, bool includes_test_rows,
                                  MfpFile model);

/// Collective. Moves the start of the test split of each recognized series past the trained rows, in a copy
/// of data->series. `overlaps` is whether any series is recognized. A model without hashes recognizes none.
PetscErrorCode MfpTrainedRowsExclude(MfpPool pool, MfpFile model, MfpDataset *data, bool *overlaps);
