/// The time axis and the sampling calendar: conversions between times, step indices and text.
#pragma once

#include "base/error.h"
#include "io/time/timestamp.h"

constexpr double MFP_MEAN_MONTH = 365.2425 * MFP_DAY / 12; ///< seconds

typedef enum {
  MFP_AXIS_UNKNOWN, ///< no time has been read yet
  MFP_AXIS_NUMBER,  ///< frames, row numbers, or times in an unknown unit
  MFP_AXIS_ELAPSED, ///< seconds from a start
  MFP_AXIS_DATE,    ///< seconds from 1970, in UTC if the data gives offsets
} MfpAxisKind;

/// The name of each MfpAxisKind, for messages.
extern const char *const mfp_axis_names[];

/// An *instant* is a time minus `origin`, which lies near the data so that a double keeps full precision.
typedef struct {
  MfpAxisKind kind;
  double origin;
  MfpTimeFormat format; ///< for times written as text
  double unit, epoch;   ///< for numeric times: time = epoch + unit * number; unit is 0 for text
} MfpTimeAxis;

/// Converts a number in the data to a time.
long double MfpTimeAxisConvertNumber(const MfpTimeAxis *axis, long double number);

typedef enum {
  MFP_STEP_FIXED,
  MFP_STEP_MONTHS,
  MFP_STEP_OPEN,       ///< fixed, but only on some days of the week or in some hours of the day
  MFP_STEP_MONTH_DAYS, ///< several fixed days of each month; `step` is their mean distance
} MfpStepKind;

typedef enum { MFP_SAME_DAY, MFP_LAST_DAY, MFP_FIRST_WEEKDAY, MFP_LAST_WEEKDAY } MfpDayOfMonth;

typedef struct {
  MfpTimeAxis axis;
  MfpStepKind kind;
  double step;   ///< in months, or else in the axis's units
  double anchor; ///< the time of step 0; a Monday midnight on dated data
  MfpDayOfMonth day_of_month;
  unsigned open_days; ///< bit 0 is Monday
  int steps_per_day;
  double opening_time; ///< seconds after midnight

  /// If former_open_days is nonzero, these opening times applied before `change_day`, a Monday.
  unsigned former_open_days;
  int former_steps_per_day;
  double former_opening_time, change_day;

  unsigned month_days; ///< bit d - 1 stands for day d, or for the last day of a shorter month

  int cycle_count;         ///< the number of periods (day, week, year) that are longer than two steps
  double cycle_lengths[3]; ///< in steps, so that time / length is a phase
} MfpCalendar;

/// A series' last time, from which future steps are counted.
typedef struct {
  double instant;
  int utc_offset;
  int day; ///< for monthly data: the latest day of the month that the series uses
} MfpSeriesEnd;

/// A duration in months, seconds or as a unitless number. Exactly one field is nonzero.
typedef struct {
  double months, seconds, number;
} MfpDuration;

/// Parses 24, 36h, 1.5 days, 3mo or a unit alone.
bool MfpDurationParse(const char *text, MfpDuration *duration);

/// Returns the local day of `instant`, counted from 1970. `seconds` receives the time of day and may be
/// nullptr.
int64_t MfpTimeAxisGetLocalDay(const MfpTimeAxis *axis, double instant, int utc_offset, double *seconds);

double MfpCalendarGetStepIndex(const MfpCalendar *calendar, double instant, int utc_offset);

/// Returns true if `instant` falls on an open day and within the opening hours.
bool MfpCalendarIsOpen(const MfpCalendar *calendar, double instant, int utc_offset);

/// Returns the instant `step_count` steps after `end`.
double MfpCalendarAdvance(const MfpCalendar *calendar, MfpSeriesEnd end, double step_count);

/// Parses the value of a deck key as a positive number of steps.
PetscErrorCode MfpCalendarParseLength(const MfpCalendar *calendar, const char *key, const char *text,
                                      double *step_count);

/// Parses the value of a deck key as an instant.
PetscErrorCode MfpTimeAxisParse(const MfpTimeAxis *axis, const char *key, const char *text, unsigned orders,
                                int utc_offset, double *instant);

typedef struct {
  char text[128];
} MfpTimeText;

/// Formats an instant in the data's own time format.
MfpTimeText MfpCalendarFormat(const MfpCalendar *calendar, double instant, int utc_offset);

/// Formats a duration on the axis, such as "36 hours".
MfpTimeText MfpTimeAxisDescribe(const MfpTimeAxis *axis, double length);

/// Formats the sampling step, such as "1 day, on Mon Tue Wed Thu Fri".
MfpTimeText MfpCalendarDescribe(const MfpCalendar *calendar);
