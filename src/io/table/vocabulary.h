/// Conventional meanings of column names.
#pragma once

typedef enum {
  MFP_PART_YEAR,
  MFP_PART_MONTH,
  MFP_PART_DAY,
  MFP_PART_HOUR,
  MFP_PART_MINUTE,
  MFP_PART_SECOND,
  MFP_PART_QUARTER,
  MFP_PART_WEEK,
  MFP_PART_DAY_OF_YEAR,
  MFP_PART_WEEKDAY,
  MFP_PART_COUNT ///< also means that the name is not a time part
} MfpTimePart;

MfpTimePart MfpNameGetTimePart(const char *name);

/// Returns true if `part` can have the `value`; false for MFP_PART_COUNT.
bool MfpTimePartIsInRange(MfpTimePart part, double value);

/// Returns 2 if the name certainly means the time, 1 if it may (t could be a temperature), and otherwise 0.
int MfpNameGetTimeConfidence(const char *name);

/// Returns the seconds per unit for a name that ends with a unit, such as "time (ms)", or 0.
double MfpNameGetTimeUnit(const char *name);

/// Returns true if the name means a calendar date or period, and not an elapsed time or a counter.
bool MfpNameIsDate(const char *name);
bool MfpNameIsWeekly(const char *name);

bool MfpNameIsCounter(const char *name);
bool MfpNameIsId(const char *name);
bool MfpNameIsClass(const char *name);

/// Returns true if `name` equals `previous` with its trailing number incremented, as in att9 and att10.
bool MfpNameIsSuccessor(const char *previous, const char *name);

/// Returns true if a header cell looks like a unit.
bool MfpNameIsUnit(const char *cell);
