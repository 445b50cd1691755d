// Delimited text as people and programs save it.
#include "io/text/csv_writer.h"
#include "io/text/number.h"
#include "io/text/scan.h"
#include "support/series_checks.h"

#include <time.h>

TEST(numbers_agree_with_strtod)
{
  char text[64];
  for (int trial = 0; trial < 20000; trial++) {
    const double exact = ldexp(DrawInteger(1 << 26) * 0x1p26 + DrawInteger(1 << 26), DrawInteger(200) - 150) *
                         (DrawInteger(2) ? 1 : -1);
    double value;
    snprintf(text, sizeof text, DrawInteger(2) ? "%.*g" : "%.*E", 1 + DrawInteger(22), exact);
    assert_true(MfpNumberParse(text, &value));
    assert_close(value, strtod(text, nullptr), 0x1p-52 * fabs(exact));
  }
}

TEST(the_vector_scanner_agrees_with_the_full_reader)
{
  enum { CELL_COUNT = 40003, MAX_CELL_LENGTH = 20 };
  static char text[CELL_COUNT * MAX_CELL_LENGTH + MFP_SCAN_PADDING];
  static int offsets[CELL_COUNT * MAX_CELL_LENGTH];
  static double values[CELL_COUNT];
  char *end = text;
  for (int cell = 0; cell < CELL_COUNT; cell++, *end++ = ',') {
    const int length = DrawInteger(MAX_CELL_LENGTH);
    for (int k = 0; k < length; k++)
      end[k] = (DrawInteger(16) ? "0123456789" : "..-e+ :/\xc2\xfa")[DrawInteger(10)];
    if (DrawInteger(2)) end[DrawInteger(length + 1)] = '.';
    if (!DrawInteger(3)) *end = '-';
    end += length;
  }
  EACH_ISA () {
    assert_int_equal(MFP_SIMD(MfpScanCells)(text, (int)(end - text) - 1, ',', offsets), CELL_COUNT);
    MFP_SIMD(MfpScanNumbers)(text, offsets, CELL_COUNT, values);
    for (int cell = 0; cell < CELL_COUNT; cell++) {
      char copy[MAX_CELL_LENGTH];
      double full;
      snprintf(copy, sizeof copy, "%.*s", offsets[cell + 1] - 1 - offsets[cell], text + offsets[cell]);
      const bool plain =
          MfpNumberParse(copy, &full) && !strpbrk(copy, "e+") && strlen(copy + (*copy == '-')) <= 15;
      if (plain ? values[cell] != full : !isnan(values[cell])) fail_msg("%s gives %.17g", copy, values[cell]);
    }
  }
}

TEST(times_agree_with_strftime_both_ways)
{
  static const struct {
    const char *pattern;
    int resolution;
    unsigned orders;
  } forms[] = {{"%Y-%m-%d", MFP_DAY, MFP_ANY_ORDER},       {"%Y-%m-%dT%H:%M:%SZ", 1, MFP_ANY_ORDER},
               {"%Y%m%dT%H%M%S", 1, MFP_ANY_ORDER},        {"%d.%m.%Y %H:%M", 60, MFP_ANY_ORDER},
               {"%m/%d/%Y %I:%M %p", 60, MFP_MONTH_FIRST}, {"%d/%m/%Y", MFP_DAY, MFP_DAY_FIRST},
               {"%A, %B %d, %Y", MFP_DAY, MFP_ANY_ORDER},  {"%a %b %d %H:%M:%S %Y", 1, MFP_ANY_ORDER},
               {"%G-W%V-%u", MFP_DAY, MFP_ANY_ORDER},      {"%d-%b-%Y %H:%M:%S", 1, MFP_ANY_ORDER}};
  for (int trial = 0; trial < 20000; trial++) {
    const int form = DrawInteger(sizeof forms / sizeof *forms), resolution = forms[form].resolution;
    const time_t seconds =
        (time_t)(DrawInteger(200000) - 100000) * MFP_DAY + DrawInteger(MFP_DAY / resolution) * resolution;
    char text[64], written[64];
    MfpTimeFormat format = {0};
    MfpParsedTime parsed;
    strftime(text, sizeof text, forms[form].pattern, gmtime(&seconds));
    if (!MfpTimestampParse(text, forms[form].orders, &parsed, &format)) fail_msg("%s", text);
    assert_int_equal((int64_t)parsed.seconds, seconds);
    MfpTimestampFormat(&format, parsed.seconds, 0, written, sizeof written);
    assert_string_equal(written, text);
  }
}

TEST(written_numbers_agree_with_printf)
{
  for (int trial = 0; trial < 20000; trial++) {
    const double value = ldexp(DrawInteger(1 << 26) - (1 << 25), DrawInteger(90) - 60);
    const int digit_count = 8 + DrawInteger(10);
    char written[64] = "", expected[64];
    FILE *file = fmemopen(written, sizeof written, "w");
    MfpCsvWriteReal(file, value, digit_count, '\n');
    fclose(file);
    snprintf(expected, sizeof expected, "%.*g\n", digit_count, value);
    // A value near a tie may round the other way.
    if (strcmp(written, expected) != 0)
      assert_close(strtod(written, nullptr), value, 0.7 * pow(10, 1 - digit_count) * fabs(value));
  }
}

TEST(advancing_inverts_the_step_index)
{
  const MfpTimeAxis axis = {.kind = MFP_AXIS_DATE};
  const double monday = (double)MfpDateToDays(2024, 1, 1);
  const MfpCalendar calendars[] = {
      {axis, MFP_STEP_MONTH_DAYS, MFP_MEAN_MONTH / 3, .month_days = 1U << 9 | 1U << 19 | 1U << 30},
      {axis, MFP_STEP_OPEN, MFP_HOUR, monday * MFP_DAY, .open_days = 0x1e, .steps_per_day = 4,
       .opening_time = 10 * MFP_HOUR, .former_open_days = 0x3f, .former_steps_per_day = 9,
       .former_opening_time = 8 * MFP_HOUR, .change_day = monday + 21}};
  for (const MfpCalendar *calendar = calendars; calendar < calendars + 2; calendar++) {
    double instants[256];
    int count = 0;
    const double stride = calendar->kind == MFP_STEP_OPEN ? MFP_HOUR : MFP_DAY;
    for (int64_t k = 0; count < 256; k++)
      if (MfpCalendarIsOpen(calendar, monday * MFP_DAY + (double)k * stride, 0))
        instants[count++] = monday * MFP_DAY + (double)k * stride;
    for (int trial = 0; trial < 2000; trial++) {
      const int from = DrawInteger(count), to = DrawInteger(count);
      assert_close(MfpCalendarGetStepIndex(calendar, instants[to], 0) -
                       MfpCalendarGetStepIndex(calendar, instants[from], 0),
                   to - from, 0);
      assert_close(MfpCalendarAdvance(calendar, (MfpSeriesEnd){instants[from]}, to - from), instants[to], 0);
    }
  }
}

typedef struct {
  const char *delimiter, *ending, *quote, *padding, *missing, *date;
  bool comma, title, reversed, text_column, blank_rows, bom;
} CsvStyle;

static const char *FormatCsv(CsvStyle style, int rows)
{
  MfpText text = {test_pool};
  assert_ok(MfpTextAppend(&text, "%s%s%s", style.bom ? "\ufeff" : "", style.title ? "Sales by day, 2024" : "",
                          style.title ? style.ending : ""));
  for (int line = 0; line <= rows; line++) {
    char cells[4][32] = {"Date", "Units", "Price", "Remark"};
    const int row = style.reversed ? rows - line : line - 1;
    if (line) {
      strftime(cells[0], sizeof cells[0], style.date, gmtime(&(time_t){(19732 + row) * (time_t)MFP_DAY}));
      snprintf(cells[1], sizeof cells[1], "%d", row * row % 17 - 5);
      snprintf(cells[2], sizeof cells[2], "%d%c%02d", row * 37, style.comma ? ',' : '.', row % 100);
      if (row % 7 == 3) snprintf(cells[2], sizeof cells[2], "%s", style.missing);
      snprintf(cells[3], sizeof cells[3], "%s", row % 3 ? "fine" : "s\u00e9ch\u00e9");
    }
    for (int k = 0; k < 3 + style.text_column; k++)
      assert_ok(MfpTextAppend(&text, "%s%s%s%s%s", k ? style.delimiter : "", k ? style.padding : "",
                              style.quote, cells[k], style.quote));
    assert_ok(
        MfpTextAppend(&text, "%s%s", style.ending, style.blank_rows && line % 4 == 0 ? style.ending : ""));
  }
  return text.text;
}

#define ANY(...) \
  (const char *[]){__VA_ARGS__}[DrawInteger(sizeof((const char *[]){__VA_ARGS__}) / sizeof(char *))]

TEST(any_csv_style_gives_the_same_data)
{
  for (int trial = 0; trial < 300; trial++) {
    const int rows = 6 + DrawInteger(DrawInteger(8) ? 30 : 400);
    CsvStyle style = {ANY(",", ";", "\t", "|"),
                      ANY("\n", "\r\n", "\r"),
                      ANY("", "\""),
                      ANY("", " "),
                      ANY("", "NA", "NaN", "null", "#N/A", "-"),
                      ANY("%F", "%d/%m/%Y", "%m/%d/%Y", "%d %b %Y", "%Y%m%d"),
                      DrawInteger(2),
                      DrawInteger(2),
                      DrawInteger(2),
                      DrawInteger(2),
                      DrawInteger(2),
                      DrawInteger(2)};
    style.comma &= *style.delimiter != ',' || *style.quote;
    WriteFile("clean.csv", FormatCsv((CsvStyle){",", "\n", "", "", "", "%F"}, rows));
    WriteFile("other.csv", FormatCsv(style, rows));
    const MfpDataset clean = LoadOrFail("path=clean.csv"), other = LoadOrFail("path=other.csv");
    if (clean.checksum != other.checksum) fail_msg("%s\n%s", FormatCsv(style, rows), other.description);
  }
}

// clang-format off
TEST(headers_titles_and_footers)
{
  assert_examples("f.csv",
    {"1.5\n2.5\n4\n", "", "column1 | f 1.5 2.5 4 > 3"},
    {"# t x\n0.0 3\n0.5 4\n1.0 6\n", "", "x | f 3 4 6 > 1.5"},
    {",0,1\n0,1.5,2.5\n1,3.5,4.5\n2,7.5,1.5\n", "", "0,1 | f 1.5,2.5 3.5,4.5 7.5,1.5 > 3"},
    {"sep=;\nt;v\n1;2,5\n2;3,5\n", "", "v | f 2.5 3.5 > 3"},
    {"time,T\ns,degC\n0,20\n1,22\n2,21\n", "", "T | f 20 22 21 > 3"},
    {"Price,Close,High\nTicker,X,X\nDate,,\n2024-01-01,1,2\n2024-01-02,3,5\n2024-01-03,4,6\n2024-01-04,5,7\n", "", "Close,High | f 1,2 3,5 4,6 5,7 > 2024-01-05"},
    {"date,v\n2024-01-01,1\n2024-01-02,5\n2024-01-03,3\nTotal,9\n", "", "v | f 1 5 3 > 2024-01-04"},
    {"t,v\n1,5\n2,7\nt,v\n3,2\n4,9\n", "", "v | f 5 7 2 9 > 5"},
    {"t,v,note\n1,5,\"two\nlines, \"\"quoted\"\"\"\n2,7,x\n", "", "v | f 5 7 > 3"},
    {"a,b\n1.5,2\n,\n3.5,7\n", "", "a,b | f 1.5,2 ?,? 3.5,7 > 3"},
    {"t,v\n1,5\n2,7,8\n3,1\n4,2\n", "", "!f.csv:3: the row has 3 cells"},
    {"t,v,note\n1,5,\"open\n2,7,x\n", "", "!f.csv:2: a quote opens"},
    {"date,v\n2024-01-01,1\nTotal,1\n2024-01-03,3\n2024-01-04,3\n", "", "!f.csv:3: \"Total\" is not a time"},
    {"t,v,v\n1,2,3\n2,3,5\n", "", "!two columns are named v"},
    {"t,v\n", "", "!has no rows of data"},
    {"", "", "!f.csv is empty"},
    {"t,gr\xf6\xdf" "e\n1,2\n2,5\n", "", "!f.csv:1: this is not UTF-8 text"},
    {"t,gr\xf6\xdf" "e\n1,2\n2,5\n", "encoding=WINDOWS-1252", "gr\u00f6\u00dfe | f 2 5 > 3"});
}

TEST(numbers_and_columns)
{
  assert_examples("f.csv",
    {"t,v\n1,\"$1,234.50\"\n2,($12.00)\n3,7.25-\n4,\u22125\n", "", "v | f 1234.5 -12 -7.25 -5 > 5"},
    {"t;v\n1;1.234,5\n2;1 000,25\n", "", "v | f 1234.5 1000.2 > 3"},
    {"t,v\n1,5%\n2,7.5%\n", "", "v | f 5 7.5 > 3"},
    {"t\tv\n1\t1,234\n2\t2,500\n", "", "!f.csv:2: in column v, 1,234 could be"},
    {"t\tv\n1\t1,234\n2\t2,500\n", "decimal=comma", "v | f 1.234 2.5 > 3"},
    {"t,v\n1,5\n2,-999\n3,gone\n4,1\n", "missing=-999,gone", "v | f 5 ? ? 1 > 5"},
    {"t,v\n1,5\n2,4\n3,gone\n4,1\n", "", "!f.csv:4: \"gone\" in column v is not a number"},
    {"t,v\n1,5kg\n2,4kg\n3,900g\n4,1kg\n", "", "!f.csv:4: \"900g\""},
    {"No,date,user_id,v,label,month\n1,2024-01-01,7,2,1,1\n2,2024-01-02,9,6,2,1\n3,2024-01-03,4,3,1,1\n", "", "v | f 2 6 3 > 2024-01-04"},
    {"t,A1,a2,b,c\n1,1,2,3,4\n2,5,7,9,2\n", "channels=a*;covariates=C;exclude=A2", "A1,c | f 1,4 5,2 > 3"},
    {"t,a\n1,1\n2,5\n", "channels=b", "!no column of"},
    {"t,id,v\n1,b,1\n1,a,2\n2,b,3\n2,a,7\n", "series=ID", "v | a 2 7 > 3 | b 1 3 > 3"},
    {"t,n,v\n1,y,1\n1,x,2\n2,y,3\n3,x,7\n", "long=n,v", "x,y | f 2,1 ?,3 7,? > 4"},
    {"t,shop,v\n1,b,1\n1,a,2\n2,b,3\n2,a,7\n", "", "!set data.series = shop"});
}

TEST(times)
{
  assert_examples("f.csv",
    {"year,month,day,hour,v\n2024,2,28,23,1\n2024,2,29,0,5\n", "", "v | f 1 5 > 2024-02-29 01:00:00"},
    {"#YY MM DD hh mm v\n2024 01 02 03 10 1\n2024 01 02 03 20 5\n2024 01 02 03 30 2\n", "", "v | f 1 5 2 > 2024-01-02 03:40:00"},
    {"Date;Time;v\n13/03/2004;18.00.00;1\n13/03/2004;19.00.00;5\n", "", "v | f 1 5 > 13/03/2004 20.00.00"},
    {"when,v\n2024-03-31T00:00+01:00,1\n2024-03-31T01:00+01:00,5\n2024-03-31T03:00+02:00,2\n", "", "v | f 1 5 2 > 2024-03-31T04:00+02:00"},
    {"when,v\n2024-11-03 00:00 EDT,1\n2024-11-03 01:00 EDT,5\n2024-11-03 01:00 EST,2\n", "", "v | f 1 5 2 > 2024-11-03 02:00 EST"},
    {"timestamp,v\n1700000000001,1\n1700000000002,5\n", "", "v | f 1 5 > 1700000000003"},
    {"timestamp,v\n1700000000000000001,1\n1700000000000001001,5\n", "", "v | f 1 5 > 1700000000000002001"},
    {"date,v\n45292,1\n45293,5\n", "horizon=1d", "v | f 1 5 > 45294"},
    {",v\n0 days 23:00:00,1\n0 days 23:30:00,5\n", "", "v | f 1 5 > 1 days 00:00:00"},
    {"week,v\n2024-01-01/2024-01-07,1\n2024-01-08/2024-01-14,5\n", "", "v | f 1 5 > 2024-01-15"},
    {"date,v\n01/02/2024,1\n01/03/2024,5\n", "", "!f.csv:2: 01/02/2024 could have its day and month either way round"},
    {"date,v\n01/02/2024,1\n01/03/2024,5\n", "date_order=day_first", "v | f 1 5 > 01/04/2024"},
    {"date,v\n01/11/2024,1\n01/12/2024,5\n01/13/2024,2\n", "", "v | f 1 5 2 > 01/14/2024"},
    {"date,v\n2023-02-27,1\n2023-02-28,5\n2023-02-29,2\n", "", "!f.csv:4: \"2023-02-29\" is not a time"},
    {"time,v\n21:00,1\n22:00,5\n23:00,2\n00:00,3\n", "", "!passes midnight"},
    {"date,time,v\n2024-01-01,2300,1\n2024-01-01,2330,5\n2024-01-02,0,2\n2024-01-02,30,3\n2024-01-02,100,4\n2024-01-02,130,6\n2024-01-02,200,7\n", "", "v | f 1 5 2 3 4 6 7 > 2024-01-02 02:30:00"},
    {"year,doy,time,v\n2024,60,900,1\n2024,60,1000,5\n", "", "v | f 1 5 > 2024-02-29 11:00:00"},
    {"date,v\nJan-30,1\nJan-31,5\nFeb-01,2\n", "", "!f.csv:4: Feb-01 has no year"},
    {"hour,v\n0,1\n12,5\n0,2\n12,7\n", "", "v | f 1 5 2 7 > 4"},
    {"lap time,v\n3.5,1\n1.5,5\n2.5,2\n0.5,7\n4.5,3\n", "", "lap time,v | f 3.5,1 1.5,5 2.5,2 0.5,7 4.5,3 > 5"},
    {"updated,from,v\n2020-01-01,2024-01-01,1\n2020-01-01,2024-01-02,5\n", "", "v | f 1 5 > 2024-01-03"},
    {"t,v\n0,1\n1,1\n2,1\n3,1\n4,1\n5,1\n6,1\n7,1\n8,1\n9,1\n0,.5\n1,2\n2,2\n3,2\n4,2\n5,2\n", "", "!most times come again"},
    {"date,v\nsoon,1\nlater,5\n", "", "!data.time = row"});
}

TEST(explicit_time_formats)
{
  assert_examples("f.csv",
    {"d,v\n310124,1\n010224,5\n020224,2\n", "time_format=%d%m%y", "v | f 1 5 2 > 030224"},
    {"v,when\n1,FY2023 Q4\n5,FY2024 Q1\n", "time_format=FY%Y Q%q", "v | f 1 5 > FY2024 Q2"},
    {"d,h,v\n2024.060,11PM,1\n2024.061,12AM,5\n", "time=d,h;time_format=%Y.%j %I%p", "v | f 1 5 > 2024.061 01AM"},
    {"w,v\n2020/52,1\n2020/53,5\n2021/01,2\n", "time_format=%Y/%V;span=2020/53,*", "v | f 5 2 > 2021/02"},
    {"id,01-2024,02-2024,03-2024\na,1,5,2\n", "time_format=%m-%Y", "value | a 1 5 2 > 04-2024"},
    {"d,v\n310124,1\n300224,5\n010324,2\n", "time_format=%d%m%y", "!f.csv:3: \"300224\" is not a time in data.time_format"},
    {"d,v\n1,1\n2,5\n", "time_format=%Y-%m", "!no column of"},
    {"d,v\n1,1\n2,5\n", "time_format=%Y %U", "!unknown directive"},
    {"d,v\n1,1\n2,5\n", "time_format=%d/%m", "!needs a year"});
}

TEST(a_column_that_may_be_the_time_is_never_dropped)
{
  assert_examples("f.csv",
    {"Anno,v\n2022,1\n2021,5\n2020,2\n", "", "v | f 2 5 1 > 2023"},
    {"v,Periodo\n1,202402\n5,202401\n2,202312\n", "", "v | f 2 5 1 > 202403"},
    {"Trimestre,v\n20233,1\n20234,5\n20241,2\n", "", "v | f 1 5 2 > 20242"},
    {"START,END,v\n202401312300,202402010000,1\n202402010000,202402010100,5\n202402010100,202402010200,2\n", "", "v | f 1 5 2 > 202402010200"},
    {"Tiempo,v\n0,1\n10,5\n20,2\n30,7\n40,3\n50,1\n60,8\n70,2\n", "", "v | f 1 5 2 7 3 1 8 2 > 80"},
    {"day,v\n3,1\n8,5\n1,2\n6,7\n2,3\n7,1\n4,8\n5,2\n", "", "v | f 2 3 1 8 2 7 1 5 > 9"},
    {"2020 2 1.5\n2020 1 5.5\n2019 4 2.5\n2019 3 7.5\n2019 2 3.5\n2019 1 1.5\n2018 4 8.5\n2018 3 2.5\n", "", "column3 | f 2.5 8.5 1.5 3.5 7.5 2.5 5.5 1.5 > 2020-Q3"},
    {"Rang,v\n8,1\n7,5\n6,2\n5,7\n4,3\n3,1\n2,8\n1,2\n", "", "!column Rang may be the time"},
    {"Rang,v\n8,1\n7,5\n6,2\n5,7\n4,3\n3,1\n2,8\n1,2\n", "time=row", "v | f 1 5 2 7 3 1 8 2 > 8"},
    {"Mois,v\nmars 2024,1\nf\u00e9vr. 2024,5\njanv. 2024,2\n", "", "!column Mois may be the time"},
    {"month,v\nMar,1\nFeb,5\nJan,2\n", "", "!column month may be the time"},
    {"Rok,Mesic,v\n2023,11,1\n2023,12,5\n2024,1,2\n2024,2,7\n", "", "!column Rok may be the time"},
    {"Rok,Mesic,v\n2023,11,1\n2023,12,5\n2024,1,2\n2024,2,7\n", "time=Rok,Mesic", "v | f 1 5 2 7 > 2024-03"},
    {"Mes,A\u00f1o,v\n11,2023,1\n12,2023,5\n1,2024,2\n", "", "v | f 1 5 2 > 2024-02"},
    {"year,period,v\n2024,M01,1\n2023,M12,5\n2023,M11,2\n", "", "v | f 2 5 1 > 2024-02"},
    {"p,v\n2023-T3,1\n2023-T4,5\n2024-T1,2\n", "", "v | f 1 5 2 > 2024-T2"},
    {"YYYYMMDD,HH,v\n20240130,23,1\n20240130,24,5\n20240131,1,2\n20240201,1,3\n", "span=*,2024-01-31 02:00", "v | f 1 5 2 > 20240131 02:00:00"},
    {"LAST UPDATE,TIME_PERIOD,v\n17/01/24,2023,1\n17/01/24,2022,5\n17/01/24,2021,2\n", "", "v | f 2 5 1 > 2024"},
    {"p,v\n2022-3,1\n2022-4,5\n2023-1,2\n2023-2,7\n2023-3,3\n", "", "!a month or a quarter"},
    {"p,v\n2022-3,1\n2022-4,5\n2023-1,2\n2023-2,7\n2023-3,3\n", "time_format=%Y-%q", "v | f 1 5 2 7 3 > 2023-4"},
    {"date,v\n2022:11,1\n2022:12,5\n2023:01,2\n", "", "!a year and a period"},
    {"week,v\n2022.51,1\n2022.52,5\n2023.01,2\n", "", "v | f 1 5 2 > 2023.02"},
    {"date,sunrise,v\n2024-01-01,07:31,1\n2024-01-02,07:30,5\n", "", "v | f 1 5 > 2024-01-03"},
    {"shipped,ordered,v\n2024-02-09,2024-01-01,1\n2024-02-03,2024-01-02,5\n2024-02-20,2024-01-03,2\n", "", "v | f 1 5 2 > 2024-01-04"},
    {"Year,v\n2001-02,1\n2002-03,5\n2003-04,2\n", "", "!13 months apart"},
    {"year,Tyden,v\n2023,7,1\n2023,8,5\n2023,9,2\n2023,10,7\n", "", "!column Tyden may be a part of the time"},
    {"MJD,v\n81.2,1\n69.9,5\n61.5,2\n50.1,7\n42.3,3\n29.8,1\n21.4,8\n10.7,2\n", "", "!column MJD may be the time"},
    {"x,v\n81.2,1\n40.9,5\n21.5,2\n10.1,7\n5.3,3\n2.8,1\n1.4,8\n0.7,2\n", "span=6,*", "x,v | f 1.4,8 0.7,2 > 8"},
    {"v,made\n1,1700000801\n5,1700000777\n2,1700000412\n7,1700000400\n3,1700000333\n1,1700000121\n9,1700000050\n2,1700000003\n", "", "!column made may be the time"},
    {"Item,FY23,FY22,FY21\nA,1,5,2\nB,4,7,3\n", "", "!set data.layout = across"},
    {"Item,FY23,FY22,FY21\nA,1,5,2\nB,4,7,3\n", "layout=across;time_format=FY%y", "value | A 2 5 1 > FY24 | B 3 7 4 > FY24"},
    {"date,v\n240130,1\n240131,5\n240201,2\n", "", "!set data.time_format"},
    {"year,week,v\n2021,52,1\n2021,53,5\n2022,1,2\n", "", "!f.csv:3: \"2021, ISO week 53\" is not a time"},
    {"date,v\n31.12.39,1\n01.01.40,5\n", "", "!the century of 01.01.40 is unknown"},
    {"time,v\n23:59:57.2,1\n23:59:58.9,5\n23:59:59.6,2\n00:00:01.1,3\n", "", "!passes midnight"},
    {"Land,202402,202401,202312\nA,1,5,2\nB,,7,3\n", "", "value | A 2 5 1 > 202403 | B 3 7 > 202402"},
    {"series,v\n0,1\n0,5\n1,2\n1,7\n", "", "!set data.series = series"},
    {"series,v\n0,1\n0,5\n1,2\n1,7\n", "exclude=series", "v | f 1 5 2 7 > 4"},
    {"Land,Y2019,Y2020,Y2021\nA,1,5,2\n", "", "value | A 1 5 2 > 2022"});
}

TEST(a_numeric_column_is_never_dropped_or_misread)
{
  assert_examples("f.csv",
    {"t,a,b\n1,1,ND\n2,5,ND\n3,2,0.5\n4,7,ND\n", "", "!f.csv:2: \"ND\" in column b is not a number"},
    {"t,a,b\n1,1,12*\n2,5,>40\n3,2,7 e\n", "", "!\"12*\" in column b is not a number"},
    {"date,mm,v\n2024-01-01,0,1\n2024-01-02,14,5\n", "", "mm,v | f 0,1 14,5 > 2024-01-03"},
    {"t,v\n1,15\n2,-99.9\n3,12\n4,17\n5,11\n", "", "!add -99.9 to data.missing"},
    {"t,v\n1,15\n2,999\n3,12\n4,17\n5,11\n6,999\n", "", "!add 999 to data.missing"},
    {"t,v\n1,15\n2,-200\n3,12\n4,17\n5,11\n6,-200\n", "", "!add -200 to data.missing"},
    {"t,v\n1,15\n2,999.9\n3,12\n4,17\n5,11\n", "", "!add 999.9 to data.missing"},
    {"t,v\n1,15\n2,-8888\n3,12\n4,17\n5,11\n", "", "!add -8888 to data.missing"},
    {"t,v\n1,15\n2,-999\n3,12\n4,17\n5,-999.9\n6,-3\n", "", "!add -999.9 to data.missing"},
    {"t,v,w\n1,15,-9999\n2,11,-9999\n", "", "!holds -9999 in 2 cells, and no other value"},
    {"Land,2019,2020,2021\nA,800,900,1.1k\nB,700,950,1.2k\n", "", "!in \"k\" under 2021"},
    {"t,v\n1,15\n2,999\n3,12\n4,17\n5,11\n6,999\n", "missing=none", "v | f 15 999 12 17 11 999 > 7"},
    {"t,v\n1,19.99\n2,99.99\n3,9.99\n4,19.99\n5,14.99\n6,99.99\n", "", "v | f 19.99 99.99 9.99 19.99 14.99 99.99 > 7"},
    {"t,id,\u00dcmsatz\n1,Jos\u00e9,1\n2,Jose\u0301\u200b,5\n", "series=id;channels=\u00fcMSATZ", "\u00dcmsatz | Jos\u00e9 1 5 > 3"},
    {"t,id,v\n1,Bern,1\n2,BERN.,5\n3,Bern,2\n", "series=id", "!may be two spellings of one id"},
    {"t,id,v\n1,a,1\n1,A,5\n2,a,2\n", "series=id", "v | A 5 > 2 | a 1 2 > 3"},
    {"# Data are from the survey\n1 2.5 3 4 5\n2 1.5 8 1 7\n", "channels=column2", "column2 | f 2.5 1.5 > 2"},
    {",North,,South,\nt,a,b,a,b\n1,1,2,3,4\n2,5,7,9,2\n", "", "North_a,North_b,South_a,South_b | f 1,2,3,4 5,7,9,2 > 3"});
}

TEST(calendars)
{
  assert_examples("f.csv",
    {"date,v\n2024-01-31,1\n2024-02-29,5\n2024-03-31,2\n", "", "v | f 1 5 2 > 2024-04-30"},
    {"date,v\nOct-23,1\nNov-23,5\nJan-24,2\n", "", "v | f 1 5 ? 2 > Feb-24"},
    {"date,v\n2023Q3,1\n2023Q4,5\n", "", "v | f 1 5 > 2024Q1"},
    {"Year,v\n2020,1\n2021,5\n", "", "v | f 1 5 > 2022"},
    {"date,v\n2024-01-04,1\n2024-01-05,5\n2024-01-08,2\n2024-01-09,3\n2024-01-10,4\n2024-01-12,6\n", "", "v | f 1 5 2 3 4 ? 6 > 2024-01-15"},
    {"t,v\n3,2\n1,1\n2,5\n2,5\n5,4\n5,8\n", "", "v | f 1 5 2 ? 6 > 6"},
    {"t,v\n0.1,1\n0.2,5\n0.3,2\n0.30000000000000004,2\n0.4,3\n", "", "v | f 1 5 2 3 > 0.5"},
    {"t,v\n0,1\n1,5\n2.5,2\n3.5,3\n3.75,4\n", "", "v | f 1 5 +1.5:2 3 +0.25:4 > 4.75"},
    {"time,v\n00:10,1\n00:50,5\n02:30,2\n03:10,9\n", "resample=1h;span=0h,3h", "v | f 3 ? 2 > 03:00"},
    {"date,v\n2024-01-10,1\n2024-01-20,5\n2024-02-29,2\n", "resample=1mo", "v | f 3 2 > 2024-03-01"},
    {"t,v\n1,1\n2,5\n3,2\n9e14,4\n", "", "v | f 1 5 2 +9e+14:4 > 900000000000001"},
    {"t,v\n1,1\n2,5\n", "horizon=2h", "!the times have no unit"},
    {"date,v\n2024-01-15,1\n2024-01-31,5\n2024-02-15,2\n2024-02-29,3\n2024-03-31,4\n2024-04-15,6\n", "", "v | f 1 5 2 3 ? 4 6 > 2024-04-30"});
}

TEST(time_across_the_rows)
{
  assert_examples("f.csv",
    {"Source,Bank,\nUpdated,2024-06-28,\n\nName,Code,2019,2020,2021,\nA,a,1,,3,\nB,b,4,5,,\nC,c,7,8,9,\n", "", "value | A 1 ? 3 > 2022 | B 4 5 > 2021 | C 7 8 9 > 2022"},
    {"State,Land,Lat,1/11/20,1/12/20,1/13/20\n,A,1.5,1,2,4\nx,B,2.5,4,5,9\n", "", "value | A 1 2 4 > 1/14/20 | x/B 4 5 9 > 1/14/20"},
    {"1,2,4\n4,5,9\n", "layout=across", "dim_0 | f/1 1 2 4 > 3 | f/2 4 5 9 > 3"},
    {"Name,2019,2020,2021\nA,1,2,3\nA,4,5,6\n", "", "!f.csv:3: a second row is named A"});
  assert_examples("Toy_TRAIN.tsv", {"2\t1\t2\t3\t4\t5\t6\t7\t8\t9\t1\t2\t5\tNaN\n", "", "dim_0 | Toy_TRAIN/1 1 2 3 4 5 6 7 8 9 1 2 5 > 12"});
}
// clang-format on

TEST_MAIN(cmocka_unit_test(numbers_agree_with_strtod),
          cmocka_unit_test(the_vector_scanner_agrees_with_the_full_reader),
          cmocka_unit_test(times_agree_with_strftime_both_ways),
          cmocka_unit_test(any_csv_style_gives_the_same_data), cmocka_unit_test(headers_titles_and_footers),
          cmocka_unit_test(numbers_and_columns), cmocka_unit_test(times),
          cmocka_unit_test(explicit_time_formats),
          cmocka_unit_test(a_column_that_may_be_the_time_is_never_dropped),
          cmocka_unit_test(a_numeric_column_is_never_dropped_or_misread),
          cmocka_unit_test(written_numbers_agree_with_printf),
          cmocka_unit_test(advancing_inverts_the_step_index), cmocka_unit_test(calendars),
          cmocka_unit_test(time_across_the_rows))
