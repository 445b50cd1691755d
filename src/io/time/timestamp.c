// A time is tokenized into numbers, words and punctuation. Each number and word then gets a role, which is
// also its letter in the format's pattern: those of strftime, plus N for minutes (L if they lead), q for the
// quarter, o for an ordinal suffix, f for a fraction of a second, Z for an offset with a colon, K for a zone
// abbreviation and E for elapsed days.
#include "io/time/timestamp.h"

#include "io/text/names.h"
#include "io/text/number.h"

#include <math.h>
#include <string.h>

enum { MAX_TOKEN_COUNT = 32, MAX_LENGTH = 60 };
enum { LITERAL = 1, PART_OF_OFFSET = 2 }; // roles without a letter

typedef struct {
  const char *text;
  int length;
  int64_t value;
  enum { END, NUMBER, WORD, PUNCTUATION } kind;
  char role;
} TimeToken;

typedef struct {
  TimeToken items[MAX_TOKEN_COUNT + 4]; // followed by END tokens, so that lookahead is safe
  int count;
  TimeToken *month_name, *quarter, *week, *meridiem, *days;
  int zone; // in mfp_time_zones; 0 for none
} TimeTokens;

static bool IsLetter(char c)
{
  return (unsigned)((c | 0x20) - 'a') < 26;
}

static bool IsPunctuation(const TimeToken *token, char character)
{
  return token->kind == PUNCTUATION && *token->text == character;
}

static bool TokenizeTime(const char *text, TimeTokens *tokens)
{
  int count = 0;
  for (const char *p = text; *p; count++) {
    if (count == MAX_TOKEN_COUNT) return false;
    TimeToken token = {.text = p, .kind = MfpIsDigit(*p) ? NUMBER : IsLetter(*p) ? WORD : PUNCTUATION};
    if (token.kind == NUMBER) {
      // Split concatenated digits, as in 20240131T0930, into their fields.
      const bool continued = p > text && MfpIsDigit(p[-1]), after_t = count >= 4 && p[-1] == 'T';
      int digits = 0;
      while (MfpIsDigit(p[digits])) digits++;
      if (continued || (after_t && digits > 2)) digits = digits < 2 ? digits : 2;
      else if (count == 0 && digits >= 6 && digits % 2 == 0 && p[digits] != ':') digits = 4;
      if (digits > 9) return false;
      while (digits--) token.value = 10 * token.value + (*p++ - '0');
    } else if (token.kind == WORD) {
      while (IsLetter(*p)) p++;
    } else {
      if (*p > 0 && !strchr(" -/.,:+_'", *p)) return false;
      token.role = LITERAL;
      p++;
    }
    token.length = (int)(p - token.text);
    if (p - text > MAX_LENGTH) return false;
    tokens->items[count] = token;
  }
  memset(tokens->items + count, 0, 4 * sizeof(TimeToken));
  tokens->count = count;
  tokens->month_name = tokens->quarter = tokens->week = tokens->meridiem = tokens->days = nullptr;
  tokens->zone = 0;
  return count > 1;
}

static bool ReadZone(const char *word, TimeTokens *tokens, MfpParsedTime *parsed)
{
  for (int zone = 1; mfp_time_zones[zone].names[0]; zone++)
    for (int is_daylight = 0; is_daylight < 2; is_daylight++)
      if (!strcmp(word, mfp_time_zones[zone].names[is_daylight])) {
        parsed->has_offset = true, parsed->utc_offset = (mfp_time_zones[zone].hours + is_daylight) * MFP_HOUR;
        tokens->zone = zone;
        return true;
      }
  return false;
}

static bool ReadWords(TimeTokens *tokens, MfpParsedTime *parsed)
{
  for (TimeToken *t = tokens->items; t->kind != END; t++) {
    if (t->kind != WORD) continue;
    char word[MAX_LENGTH + 1];
    memcpy(word, t->text, (size_t)t->length);
    word[t->length] = '\0';
    t->role = LITERAL;
    const bool is_quarter =
        t[1].kind == NUMBER && MfpWordIsInList(word, tokens->count <= 4 ? "q|t" : "q"); // T is a trimestre
    if (!is_quarter && MfpWordIsInList(word, "t|m|at|of")) continue;
    const bool offset_follows = IsPunctuation(t + 1, '+') || IsPunctuation(t + 1, '-');
    if (!offset_follows && ReadZone(word, tokens, parsed)) t->role = 'K';
    else if (MfpWordIsInList(word, "z|utc|gmt")) parsed->has_offset = true;
    else if (t == tokens->items + 2 && t[-2].kind == NUMBER && MfpWordIsInList(word, "day|days"))
      (tokens->days = t - 2)->role = 'E';
    else if (is_quarter) (tokens->quarter = t + 1)->role = 'q';
    else if (MfpWordIsInList(word, "w") && t[1].kind == NUMBER) (tokens->week = t + 1)->role = 'V';
    else if (MfpWordIsInList(word, "am|pm")) (tokens->meridiem = t)->role = 'p';
    else if (MfpWordIsInList(word, "st|nd|rd|th")) t->role = 'o';
    else if (MfpWordIsInList(word, "mon|tue|wed|thu|fri|sat|sun")) t->role = 'a';
    else if (MfpWordIsInList(word, "monday|tuesday|wednesday|thursday|friday|saturday|sunday")) t->role = 'A';
    else if ((t->value = MfpMonthParseName(word, (size_t)t->length)) && !tokens->month_name)
      (tokens->month_name = t)->role = t->length > 3 ? 'B' : 'b';
    else return false;
  }
  return true;
}

// Parses +hh, +hhmm or +hh:mm, if that follows the time of day.
static bool ReadOffset(TimeToken *t, MfpParsedTime *parsed)
{
  while (t->kind == WORD || IsPunctuation(t, ' ')) t++;
  if (!(IsPunctuation(t, '+') || IsPunctuation(t, '-')) || t[1].kind != NUMBER) return true;
  const bool colon = IsPunctuation(t + 2, ':') && t[3].kind == NUMBER, is_hhmm = t[1].length == 4;
  const int64_t hours = is_hhmm ? t[1].value / 100 : t[1].value;
  const int64_t minutes = is_hhmm ? t[1].value % 100 : colon ? t[3].value : 0;
  if (hours > 18 || minutes > 59) return false;
  parsed->has_offset = true;
  parsed->utc_offset = (int)(hours * MFP_HOUR + minutes * 60) * (IsPunctuation(t, '-') ? -1 : 1);
  t->role = is_hhmm ? 'z' : 'Z';
  for (int k = 1; k <= (colon ? 3 : 1); k++) t[k].role = PART_OF_OFFSET;
  return true;
}

// Returns the hour token: a number before a colon, or else the number after a complete date.
static TimeToken *FindHour(TimeTokens *tokens)
{
  int date_fields = tokens->month_name ? 1 : 0;
  for (TimeToken *t = tokens->items; t->kind != END; t++)
    if (t->kind == NUMBER && (IsPunctuation(t + 1, ':') || date_fields++ == 3)) return t;
  return nullptr;
}

static bool ReadTimeOfDay(TimeTokens *tokens, MfpParsedTime *parsed, int64_t *hour)
{
  TimeToken *t = FindHour(tokens);
  if (!t) return !tokens->meridiem;
  *hour = t->value;
  t->role = tokens->meridiem ? 'I' : 'H';
  if (tokens->meridiem) {
    if (*hour > 12) return false;
    *hour = *hour % 12 + ((*tokens->meridiem->text | 0x20) == 'p' ? 12 : 0);
  }
  int64_t seconds = *hour * MFP_HOUR;
  const bool joined = t[1].kind == NUMBER;
  char separator = ':';
  if (IsPunctuation(t + 1, '.') || IsPunctuation(t + 1, '-')) separator = *t[1].text;
  for (int field = 0; field < 2; field++) {
    TimeToken *next = joined ? t + 1 : t + 2;
    if (next->kind != NUMBER || !(joined || IsPunctuation(t + 1, separator))) break;
    if (next->length > 2 || next->value > 59 + field) return false;
    t = next;
    t->role = field ? 'S' : 'N';
    seconds += t->value * (field ? 1 : 60);
  }
  parsed->seconds = (long double)seconds;
  if ((IsPunctuation(t + 1, '.') || IsPunctuation(t + 1, ',')) && t[2].kind == NUMBER) {
    const bool minutes_first = t->role == 'N' && t - 2 == tokens->items; // mm:ss.f, as in 12:34.5
    if (t->role != 'S' && !minutes_first) return false;
    if (minutes_first) parsed->seconds /= 60, t[-2].role = 'L', t->role = 'S';
    t += 2;
    t->role = 'f';
    parsed->seconds += (long double)t->value / (long double)pow(10, t->length);
  }
  parsed->has_time_of_day = true;
  return ReadOffset(t + 1, parsed);
}

// Converts three tokens to days since 1970, and returns false for an invalid date. A nullptr `day` means 1.
static bool ConvertTokensToDays(const TimeToken *year, const TimeToken *month, const TimeToken *day,
                                int64_t *days)
{
  if ((year->length != 2 && year->length != 4) || month->value < 1 || month->value > 12) return false;
  if ((day && day->length > 2) || (month->kind == NUMBER && month->length > 2)) return false;
  const int century = year->length == 4 ? 0 : year->value < MFP_CENTURY_PIVOT ? 2000 : 1900;
  const int y = century + (int)year->value, m = (int)month->value, d = day ? (int)day->value : 1;
  *days = MfpDateToDays(y, m, d);
  return d >= 1 && (d <= 28 || *days < MfpDateToDays(y, m + 1, 1));
}

static bool AssignDateRoles(TimeToken *year, TimeToken *month, TimeToken *day, int64_t *days)
{
  year->role = year->length == 4 ? 'Y' : 'y';
  if (!month->role) month->role = 'm';
  if (day) day->role = 'd';
  return ConvertTokensToDays(year, month, day, days);
}

// Parses three numbers that do not start with a four-digit year. By convention, points imply that the day is
// first, and a two-digit year is first only with dashes. An explicit order overrides both conventions.
static bool ReadAmbiguousDate(TimeToken **n, unsigned orders, MfpParsedTime *parsed, int64_t *days)
{
  static const int field_indices[3][3] = {{2, 1, 0}, {2, 0, 1}, {0, 1, 2}}; // of year, month and day
  const bool has_single_order = !(orders & (orders - 1));
  if (!has_single_order && IsPunctuation(n[0] + 1, '.')) orders &= MFP_DAY_FIRST;
  if (!has_single_order && !IsPunctuation(n[0] + 1, '-')) orders &= ~(unsigned)MFP_YEAR_FIRST;
  parsed->orders = 0;
  for (int k = 0; k < 3; k++) {
    int64_t other = 0;
    TimeToken *year = n[field_indices[k][0]], *month = n[field_indices[k][1]], *day = n[field_indices[k][2]];
    if (!(orders >> k & 1) || !ConvertTokensToDays(year, month, day, &other)) continue;
    if (!parsed->orders) AssignDateRoles(year, month, day, days);
    parsed->is_ambiguous |= other != *days;
    parsed->orders |= 1U << k;
  }
  return parsed->orders != 0;
}

static bool ReadDate(TimeTokens *tokens, unsigned orders, MfpParsedTime *parsed, int64_t *days)
{
  TimeToken *n[3], *month = tokens->month_name;
  int count = 0;
  for (TimeToken *t = tokens->items; t->kind != END; t++)
    if (t->kind == NUMBER && !t->role) {
      if (count == 3) return false;
      n[count++] = t;
    }
  parsed->has_date = count > 0;
  if (count == 0) return parsed->has_time_of_day && !month && !tokens->quarter && !tokens->week;
  if (tokens->quarter) {
    TimeToken first_month = {.value = 3 * tokens->quarter->value - 2};
    return count == 1 && !month && AssignDateRoles(n[0], &first_month, nullptr, days);
  }
  if (tokens->week) {
    const int64_t week = tokens->week->value, weekday = count == 2 ? n[1]->value : 1;
    if (count > 2 || month || n[0]->length != 4 || week < 1 || week > 53 || weekday < 1 || weekday > 7)
      return false;
    n[0]->role = 'G';
    if (count == 2) n[1]->role = 'u';
    *days = MfpIsoWeekToDays((int)n[0]->value, (int)week) + weekday - 1;
    return *days < MfpIsoWeekToDays((int)n[0]->value + 1, 1);
  }
  const int year = n[0]->length == 4 ? 0 : count - 1;
  if (month && count == 1)
    return (n[0]->length == 4 || n[0] > month) && AssignDateRoles(n[0], month, nullptr, days);
  if (month) return count == 2 && AssignDateRoles(n[year], month, n[1 - year], days);
  if (count == 2) return n[year]->length == 4 && AssignDateRoles(n[year], n[1 - year], nullptr, days);
  if (count == 3)
    return year == 0 ? AssignDateRoles(n[0], n[1], n[2], days) : ReadAmbiguousDate(n, orders, parsed, days);
  return false;
}

static void UpdateFormat(const TimeTokens *tokens, MfpTimeFormat *format)
{
  for (const TimeToken *t = tokens->items; t->kind != END; t++) {
    if (t->role == 'K') format->zone = tokens->zone;
    if (t->role == 'f' && t->length > format->decimal_count) format->decimal_count = t->length;
    if (t->kind == NUMBER && t->length == 1) format->unpadded_fields |= 1U << (t->role & 31);
  }
  // "May" does not show whether month names are abbreviated.
  const int detail = 2 * tokens->count + !(tokens->month_name && tokens->month_name->value == 5);
  if (detail <= format->detail_score) return;
  format->detail_score = detail;
  char *p = format->pattern;
  for (const TimeToken *t = tokens->items; t->kind != END; t++) {
    if (t->role == LITERAL) p = (char *)memcpy(p, t->text, (size_t)t->length) + t->length;
    else if (t->role != PART_OF_OFFSET) *p++ = '%', *p++ = t->role;
  }
  *p = '\0';
}

static bool ParseSingleTime(const char *text, unsigned orders, MfpParsedTime *parsed, MfpTimeFormat *format)
{
  TimeTokens tokens;
  int64_t days = 0, hour = 0;
  *parsed = (MfpParsedTime){.orders = orders};
  if (!TokenizeTime(text, &tokens) || !ReadWords(&tokens, parsed) || !ReadTimeOfDay(&tokens, parsed, &hour) ||
      !ReadDate(&tokens, orders, parsed, &days))
    return false;
  if (parsed->has_date ? hour > 24 : tokens.items[0].kind != NUMBER) return false;
  if (tokens.days && parsed->has_date) return false;
  parsed->seconds += (long double)((tokens.days ? tokens.days->value : days) * MFP_DAY);
  if (format) UpdateFormat(&tokens, format);
  return true;
}

bool MfpTimestampParse(const char *text, unsigned orders, MfpParsedTime *parsed, MfpTimeFormat *format)
{
  char copy[2 * MAX_LENGTH + 16];
  if (ParseSingleTime(text, orders, parsed, format)) return true;
  size_t length = strlen(text);
  if (length < 8 || length >= sizeof copy) return false;
  memcpy(copy, text, length + 1);
  // A remark such as "(CET/CEST)" names the zone of local times.
  char *remark = text[length - 1] == ')' ? strstr(copy, " (") : nullptr;
  if (remark) *remark = '\0', length = (size_t)(remark - copy);
  if (remark && ParseSingleTime(copy, orders, parsed, format)) return true;
  // An interval, "first - last" or "first/last", is represented by its start.
  const size_t middle = length / 2, spaces = middle >= 7 && !strncmp(copy + middle - 1, " - ", 3);
  if (middle < 7 || !(spaces || copy[middle] == '/')) return false;
  copy[middle - spaces] = '\0';
  return ParseSingleTime(copy + middle + 1 + spaces, MFP_ANY_ORDER, parsed, nullptr) &&
         ParseSingleTime(copy, orders, parsed, format);
}
