#include "io/table/vocabulary.h"

#include "io/text/names.h"
#include "io/time/calendar.h"

#include <stdlib.h>
#include <string.h>

// A name's first and last words, and the concatenation of all its words.
typedef struct {
  char first[32], last[32], joined[64];
  int count;
} NameWords;

static bool IsUpper(char c)
{
  return c >= 'A' && c <= 'Z';
}

static NameWords SplitWords(const char *name)
{
  NameWords words = {0};
  size_t length = 0, joined = 0;
  for (const char *p = name; *p && joined + 1 < sizeof words.joined; p++) {
    const bool is_separator = strchr(" _-./()[]:,#", *p);
    if (is_separator || (IsUpper(*p) && p > name && p[-1] >= 'a' && p[-1] <= 'z')) length = 0;
    if (is_separator) continue;
    if (length == 0) words.count++;
    if (length + 1 < sizeof words.last) words.last[length++] = *p;
    words.last[length] = '\0';
    if (words.count == 1) memcpy(words.first, words.last, sizeof words.first);
    words.joined[joined++] = *p;
  }
  return words;
}

MfpTimePart MfpNameGetTimePart(const char *name)
{
  static const char *const names[MFP_PART_COUNT] = {
      "year|yr|yyyy|yy|jahr|jaar|a\u00f1o|ano|anno|ann\u00e9e|annee",
      "month|mo|mon|mnth|mm|monat|maand|mes|m\u00eas|mese|mois",
      "day|dy|dd|dayofmonth|tag|d\u00eda|dia|giorno|jour",
      "hour|hr|hh|hourofday|stunde|hora|heure",
      "minute|min|mn",
      "second|sec|ss",
      "quarter|qtr|quartal|trimestre",
      "week|wk|weekofyear|isoweek|kw|woche|semana|semaine",
      "doy|dayofyear|yday",
      "weekday|dayofweek|dow|wday"};
  const NameWords words = SplitWords(name);
  int part = 0;
  while (part < MFP_PART_COUNT && !MfpWordIsInList(words.joined, names[part])) part++;
  return (MfpTimePart)part;
}

bool MfpTimePartIsInRange(MfpTimePart part, double value)
{
  static const double max_values[MFP_PART_COUNT] = {9999, 12, 31, 24, 59, 61, 4, 53, 366, 7};
  const double min_value = part == MFP_PART_MONTH || part == MFP_PART_DAY || part == MFP_PART_QUARTER;
  return part < MFP_PART_COUNT && value >= min_value && value <= max_values[part] &&
         (value == (int)value || part == MFP_PART_SECOND);
}

double MfpNameGetTimeUnit(const char *name)
{
  const NameWords words = SplitWords(name);
  MfpDuration unit;
  return strspn(words.last, "0123456789") == 0 && MfpDurationParse(words.last, &unit) && strlen(name) > 1
             ? unit.seconds
             : 0;
}

int MfpNameGetTimeConfidence(const char *name)
{
  static const char time_names[] =
      "time|times|date|dates|datetime|timestamp|ds|unixtime|unixtimestamp|epochtime|"
      "elapsedtime|timeidx|timeindex|timestep|timeperiod|datum|zeit|fecha";
  const NameWords words = SplitWords(name);
  const bool has_unit =
      words.count == 2 && (MfpNameGetTimeUnit(name) > 0 || MfpWordIsInList(words.last, "utc"));
  if (MfpWordIsInList(words.joined, time_names) || (has_unit && MfpWordIsInList(words.first, time_names)))
    return 2;
  return MfpWordIsInList(words.joined,
                         "t|ts|epoch|unix|frame|step|tick|period|elapsed|seconds|minutes|hours|days|"
                         "weeks|months|years|year|month|week|day|hour|minute|second|quarter") ||
         MfpNameGetTimePart(name) == MFP_PART_YEAR ||
         (has_unit && MfpWordIsInList(words.first, "t|ts|epoch|unix|elapsed")) ||
         MfpWordIsInList(words.last, "time|date|timestamp|datetime|datum");
}

bool MfpNameIsDate(const char *name)
{
  return strcasestr(name, "date") || strcasestr(name, "datum") || strcasestr(name, "yyyy") ||
         MfpNameIsWeekly(name) || MfpWordIsInList(name, "ds|fecha|period|month|quarter|year|yearmonth");
}

bool MfpNameIsWeekly(const char *name)
{
  return (strcasestr(name, "week") && MfpNameGetTimePart(name) != MFP_PART_WEEKDAY) ||
         MfpWordIsInList(name, "wk|kw|yyyyww");
}

bool MfpNameIsCounter(const char *name)
{
  const NameWords words = SplitWords(name);
  return MfpWordIsInList(words.joined,
                         "|no|nr|index|idx|row|rownames|rownumber|sample|level0|unnamed0|column1");
}

bool MfpNameIsId(const char *name)
{
  const NameWords words = SplitWords(name);
  return MfpWordIsInList(words.first, "id") ||
         MfpWordIsInList(words.last, words.count > 1 ? "id|nbr|no|nr" : "id|nbr") ||
         MfpWordIsInList(words.joined,
                         "recordid|userid|uid|series|traj|trajectory|subject|trial|episode|store|shop|"
                         "item|sku|product|dept|station|site|patient|particle|zip|zipcode");
}

bool MfpNameIsClass(const char *name)
{
  const NameWords words = SplitWords(name);
  return MfpWordIsInList(words.last, "class|label|labels|category") ||
         MfpWordIsInList(words.joined, "classval|classlabel");
}

static size_t GetStemLength(const char *name)
{
  size_t length = strlen(name);
  while (length && name[length - 1] >= '0' && name[length - 1] <= '9') length--;
  return length;
}

bool MfpNameIsSuccessor(const char *previous, const char *name)
{
  const size_t stem = GetStemLength(previous);
  return stem && stem == GetStemLength(name) && !strncmp(previous, name, stem) && previous[stem] &&
         strtod(name + stem, nullptr) == strtod(previous + stem, nullptr) + 1;
}

bool MfpNameIsUnit(const char *cell)
{
  return *cell == '[' || *cell == '(' || !strncmp(cell, "\u00b0", 2) ||
         MfpWordIsInList(cell,
                         "%|-|s|ms|sec|h|mm|cm|km|kg|kw|kwh|mw|mwh|mv|hz|pa|hpa|bar|ppm|ppb|degc|m/s|km/h|"
                         "mg/l|usd|eur|units|unit");
}
