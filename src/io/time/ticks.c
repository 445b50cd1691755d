#include "io/time/ticks.h"

#include <stdlib.h>
#include <string.h>
#include <time.h>

PetscErrorCode MfpTicksSetZone(MfpPool pool, const char *zone, MfpTicks *ticks)
{
  const char *previous_zone = getenv("TZ"), *setting;
  int32_t *offsets;

  PetscFunctionBegin;
  PetscCall(MfpAllocate(pool, ticks->count, &offsets));
  ticks->utc_offsets = offsets;
  // The C library would open any path, and would invert the sign in a name such as "UTC+01:00".
  if (*zone == '/' || strpbrk(zone, ".:")) PetscFunctionReturn(PETSC_SUCCESS);
  if (previous_zone) PetscCall(MfpFormatString(pool, &previous_zone, "%s", previous_zone));
  PetscCall(MfpFormatString(pool, &setting, ":%s", zone));
  setenv("TZ", setting, 1);
  tzset();
  for (int64_t k = 0; k < ticks->count; k++) {
    const time_t seconds = ticks->values[k] / ticks->per_second;
    struct tm local;
    // The text of an offset has no seconds.
    if (localtime_r(&seconds, &local)) offsets[k] = (int32_t)(local.tm_gmtoff / 60 * 60);
  }
  if (previous_zone) setenv("TZ", previous_zone, 1);
  else unsetenv("TZ");
  tzset();
  PetscFunctionReturn(PETSC_SUCCESS);
}

MfpTimeFormat MfpTicksChooseFormat(const MfpTicks *ticks)
{
  MfpTimeFormat format = {0};
  int64_t resolution = ticks->per_second * (ticks->is_duration || ticks->utc_offsets ? 1 : MFP_DAY);
  for (int64_t k = 0; k < ticks->count && resolution > 1; k++)
    while (ticks->values[k] != MFP_MISSING_TICKS && ticks->values[k] % resolution) {
      if (resolution > ticks->per_second) resolution = ticks->per_second;
      else resolution /= 1000, format.decimal_count += 3;
    }
  snprintf(format.pattern, sizeof format.pattern, "%s%s%s%s", ticks->is_duration ? "%E days" : "%Y-%m-%d",
           resolution > ticks->per_second ? "" : " %H:%N:%S", format.decimal_count ? ".%f" : "",
           ticks->utc_offsets ? "%Z" : "");
  return format;
}

void MfpTicksFormat(const MfpTicks *ticks, const MfpTimeFormat *format, int64_t index, MfpTimeText *text)
{
  const int64_t value = ticks->values[index];
  const int utc_offset = ticks->utc_offsets ? ticks->utc_offsets[index] : 0;
  const long double seconds = (long double)value / (long double)ticks->per_second + utc_offset;
  const int64_t min_seconds = ticks->is_duration ? 0 : MfpDateToDays(1, 1, 1) * MFP_DAY;
  if (value == MFP_MISSING_TICKS) *text->text = '\0';
  else if (seconds < min_seconds || seconds >= MfpDateToDays(10000, 1, 1) * MFP_DAY)
    snprintf(text->text, sizeof text->text, "%" PRId64 " ticks (out of range)", value);
  else MfpTimestampFormat(format, seconds, utc_offset, text->text, sizeof text->text);
}
