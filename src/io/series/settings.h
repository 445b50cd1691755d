/// The [data] section.
#pragma once

#include "io/deck/deck.h"

enum { MFP_OUTLIERS_ISOLATED, MFP_OUTLIERS_GLOBAL };
enum { MFP_SPLIT_BY_TIME, MFP_SPLIT_BY_SERIES };
enum { MFP_LAYOUT_AUTO, MFP_LAYOUT_DOWN, MFP_LAYOUT_ACROSS };

typedef struct {
  MfpList path, test_path;
  const char *source;
  MfpList time, series, channels, exclude, covariates, known, static_columns, categorical, long_columns;
  const char *context, *horizon;
  MfpList forecast_times;
  MfpList split;
  int split_by;
  MfpList missing, span, bounds;
  const char *resample;
  double outliers;
  int outlier_rule;

  // Overrides of the inferred file format.
  const char *encoding, *time_format, *time_unit, *dataset;
  int delimiter, decimal, date_order, layout; ///< 0 is auto
  int64_t header;                             ///< 0 for none, or MFP_AUTO
} MfpDataSettings;

static inline const char *MfpDataSettingsGetEncoding(const MfpDataSettings *settings)
{
  return settings->encoding ? settings->encoding : "UTF-8";
}

extern const MfpSection mfp_data_section;
