// Runs the preparation stages, from the files to series that are split and standardized.
#include "io/series/prepare/stages.h"

#include "io/series/formats/columns.h"
#include "io/series/formats/readers.h"

#include <string.h>

static PetscErrorCode ReadWithDateOrders(MfpDatasetBuilder *builder, MfpPool parent, unsigned orders)
{
  MfpRawData *raw = &builder->raw;
  const MfpDataSettings *settings = raw->settings;
  MfpPool pool;
  int index;

  PetscFunctionBegin;
  PetscCall(MfpPoolCreate(parent, &pool));
  *raw = (MfpRawData){pool,
                      settings,
                      raw->arrays,
                      raw->table,
                      raw->comm,
                      .saved_set = {pool, true},
                      .saved_categorical_set = {pool, true},
                      .texts = {pool},
                      .files = {pool},
                      .stems = {pool},
                      .time_parser.date_orders = orders,
                      .time_names = {pool, true},
                      .names = {pool},
                      .folded_names = {pool, true},
                      .notes = {pool},
                      .progress = MfpProgressBegin(PETSC_COMM_SELF, "", 0, 0)};
  if (builder->saved) {
    raw->saved_channel_count = builder->saved->channel_count;
    raw->saved_constant_count = builder->saved->constant_count;
    raw->saved_names = (MfpList){MfpDatasetGetNameCount(builder->saved), builder->saved->channel_names};
    for (int k = 0; k < raw->saved_names.count; k++) {
      PetscCall(MfpNamesAdd(&raw->saved_set, raw->saved_names.items[k], &index));
      if (builder->saved->category_counts[k])
        PetscCall(MfpNamesAdd(&raw->saved_categorical_set, raw->saved_names.items[k], &index));
    }
  }
  PetscCall(builder->saved && raw->arrays ? MfpReadArrays(raw, &builder->saved->calendar)
            : raw->table                  ? MfpReadInputTable(raw)
                                          : MfpRawDataReadFiles(raw));
  PetscFunctionReturn(PETSC_SUCCESS);
}

// Reads the files, and rereads them if a later date such as 01/13/2024 shows that the date order was wrong.
static PetscErrorCode ReadRawSeries(MfpDatasetBuilder *builder)
{
  MfpRawData *raw = &builder->raw;
  MfpPool parent = raw->pool;
  unsigned orders = raw->settings->date_order > 0 ? 1U << (raw->settings->date_order - 1) : MFP_ANY_ORDER;

  PetscFunctionBegin;
  for (;;) {
    PetscCall(ReadWithDateOrders(builder, parent, orders));
    orders = raw->time_parser.date_orders;
    if (!raw->time_parser.needs_reread) {
      if (!*raw->time_parser.first_ambiguous_date || __builtin_popcount(orders) == 1) break;
      orders &= builder->saved ? builder->saved->date_orders : 0;
      MfpCheck(__builtin_popcount(orders) == 1, PETSC_COMM_SELF,
               "%s could have its day and month either way round, and no other date settles it; set "
               "data.date_order = day_first or month_first%s",
               raw->time_parser.first_ambiguous_date,
               raw->time_parser.date_orders & MFP_YEAR_FIRST ? " or year_first" : "");
    }
    PetscCall(MfpPoolDestroy(&raw->pool));
  }
  builder->data.date_orders = orders;
  PetscFunctionReturn(PETSC_SUCCESS);
}

// The channels of a loaded model take their roles, means and scales from it.
static void AdoptSavedChannels(MfpDatasetBuilder *builder)
{
  const MfpDataset *saved = builder->saved;
  MfpRawData *raw = &builder->raw;
  for (MfpColumn *column = raw->columns; column < raw->columns + raw->names.count; column++)
    column->role = MFP_ROLE_NONE, column->exclusion_reason = "not in the model";
  for (int k = 0; k < raw->saved_names.count; k++) {
    const int index = MfpColumnsLookup(raw, raw->saved_names.items[k]);
    if (index < 0) continue;
    raw->columns[index].role =
        (MfpColumnRole)((k >= saved->target_count) + (k >= saved->target_count + saved->covariate_count) +
                        (k >= saved->channel_count) + (k >= saved->channel_count + saved->constant_count));
    raw->columns[index].categories = (MfpList){saved->category_counts[k], saved->category_names[k]};
    raw->columns[index].exclusion_reason = nullptr;
  }
}

// With a loaded model, time is counted in the model's steps.
static PetscErrorCode ChooseCalendar(MfpDatasetBuilder *builder)
{
  MfpRawData *raw = &builder->raw;
  MfpCalendar *calendar = &builder->data.calendar;

  PetscFunctionBegin;
  PetscCall(MfpCalendarInfer(raw, calendar));
  if (!builder->saved) PetscFunctionReturn(PETSC_SUCCESS);
  const MfpCalendar inferred = *calendar;
  *calendar = builder->saved->calendar;
  MfpCheck(calendar->axis.kind == inferred.axis.kind, PETSC_COMM_SELF,
           "the times of %s are %s, but the model was trained on %s", MfpNamesGet(&raw->files, 0),
           mfp_axis_names[inferred.axis.kind], mfp_axis_names[calendar->axis.kind]);
  calendar->axis = inferred.axis;
  const bool by_months = inferred.kind == MFP_STEP_MONTHS, is_long = raw->series[0].row_count > 3;
  if (by_months && (is_long || calendar->day_of_month == MFP_SAME_DAY))
    calendar->day_of_month = inferred.day_of_month;
  if (inferred.axis.kind != MFP_AXIS_DATE) calendar->anchor = inferred.anchor;
  if (is_long &&
      (by_months != (calendar->kind == MFP_STEP_MONTHS) || fabs(log(inferred.step / calendar->step)) > 0.4))
    PetscCall(MfpRawDataAddNote(
        raw, "this data has steps of %s, and the model's had steps of %s; data.resample can match them",
        MfpCalendarDescribe(&inferred).text, MfpCalendarDescribe(calendar).text));
  PetscFunctionReturn(PETSC_SUCCESS);
}

static int CompareByRole(const void *a, const void *b, void *context)
{
  const MfpRawData *raw = context;
  const int i = *(const int *)a, j = *(const int *)b;
  const MfpColumn *x = &raw->columns[i], *y = &raw->columns[j];
  if (x->role != y->role) return (int)x->role - (int)y->role;
  // In a long table, the order of first appearance would depend on the row order.
  return raw->settings->long_columns.count ? MfpNameCompare(x->name, y->name) : i - j;
}

static PetscErrorCode OrderChannels(MfpDatasetBuilder *builder)
{
  MfpRawData *raw = &builder->raw;
  MfpDataset *data = &builder->data;
  int *order, *category_counts, counts[MFP_ROLE_NONE + 1] = {0};
  double *mean, *scale;

  PetscFunctionBegin;
  PetscCall(MfpAllocate(raw->pool, raw->names.count, &order));
  for (int c = 0; c < raw->names.count; c++) counts[raw->columns[order[c] = c].role]++;
  qsort_r(order, (size_t)raw->names.count, sizeof *order, CompareByRole, raw);
  data->target_count = counts[MFP_ROLE_TARGET], data->covariate_count = counts[MFP_ROLE_COVARIATE],
  data->known_count = counts[MFP_ROLE_KNOWN];
  data->channel_count = data->target_count + data->covariate_count + data->known_count;
  data->constant_count = builder->saved ? builder->saved->constant_count : counts[MFP_ROLE_CONSTANT];
  data->static_count = builder->saved ? builder->saved->static_count : counts[MFP_ROLE_STATIC];

  const int count = MfpDatasetGetNameCount(data);
  PetscCall(MfpAllocate(raw->pool, count, &builder->slots));
  PetscCall(MfpAllocate(raw->pool, count, &data->channel_names));
  PetscCall(MfpAllocate(raw->pool, count, &mean));
  PetscCall(MfpAllocate(raw->pool, count, &scale));
  PetscCall(MfpAllocate(raw->pool, count, &category_counts));
  PetscCall(MfpAllocate(raw->pool, count, &data->category_names));
  for (int k = 0; k < count; k++) {
    const MfpDataset *saved = builder->saved;
    const int index = saved ? MfpColumnsLookup(raw, saved->channel_names[k]) : order[k];
    builder->slots[k] = index < 0 ? -1 : raw->columns[index].slot;
    data->channel_names[k] = saved ? saved->channel_names[k] : raw->columns[index].name;
    mean[k] = saved ? saved->mean[k] : raw->columns[index].mean;
    scale[k] = saved ? saved->scale[k] : raw->columns[index].scale;
    category_counts[k] = saved ? saved->category_counts[k] : raw->columns[index].categories.count;
    data->category_names[k] = saved ? saved->category_names[k] : raw->columns[index].categories.items;
    if (category_counts[k]) mean[k] = 0, scale[k] = 1;
  }
  data->mean = mean, data->scale = scale, data->category_counts = category_counts;
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode ReadSteps(const MfpCalendar *calendar, const char *key, const char *text, int *steps)
{
  double exact;
  MfpDuration length;

  PetscFunctionBegin;
  PetscCall(MfpCalendarParseLength(calendar, key, text, &exact));
  *steps = (int)lround(exact);
  MfpCheck(exact > 0.9, PETSC_COMM_SELF, "%s = %s is less than one step of %s", key, text,
           MfpCalendarDescribe(calendar).text);
  MfpCheck(MfpDurationParse(text, &length) && length.number == floor(length.number), PETSC_COMM_SELF,
           "%s = %s is not an integer number of steps; a duration needs a unit, as in 1.5h", key, text);
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode ReadLengths(MfpDatasetBuilder *builder)
{
  const MfpDataSettings *settings = builder->raw.settings;
  MfpDataset *data = &builder->data;

  PetscFunctionBegin;
  data->horizon = builder->saved ? builder->saved->horizon : builder->raw.declared_horizon;
  if (settings->horizon)
    PetscCall(ReadSteps(&data->calendar, "data.horizon", settings->horizon, &data->horizon));
  MfpCheck(data->horizon > 0, PETSC_COMM_SELF,
           "data.horizon is not set: say how far to forecast, in steps of %s or as a duration",
           MfpCalendarDescribe(&data->calendar).text);
  if (builder->saved) {
    MfpCheck(data->horizon <= builder->saved->horizon, PETSC_COMM_SELF,
             "data.horizon is %d steps, but the model was trained for %d", data->horizon,
             builder->saved->horizon);
    builder->lead_count = data->horizon;
    data->horizon = builder->saved->horizon;
  } else builder->lead_count = data->horizon;
  if (settings->context && !MfpWordIsInList(settings->context, "auto"))
    PetscCall(ReadSteps(&data->calendar, "data.context", settings->context, &data->context));
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode SplitForSavedModel(MfpDatasetBuilder *builder)
{
  MfpRawData *raw = &builder->raw;

  PetscFunctionBegin;
  builder->data.is_unseen_data = builder->data.checksum != builder->saved->checksum && !builder->training;
  if (!builder->data.is_unseen_data)
    PetscFunctionReturn(MfpSplitRows(raw, &builder->data.calendar, &builder->split_description));
  for (int64_t s = 0; s < raw->series_count; s++) raw->series[s].cut[3] = raw->series[s].recorded_count;
  builder->split_description = "none, as this is not the data that the model was trained on";
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpDatasetBuilderPrepare(MfpDatasetBuilder *builder)
{
  MfpRawData *raw = &builder->raw;
  MfpDataset *data = &builder->data;

  PetscFunctionBegin;
  MfpCheck(raw->settings->path.count || raw->arrays || raw->table, PETSC_COMM_SELF,
           "data.path is not set: name the file, directory or glob that holds the series");
  PetscCall(ReadRawSeries(builder));
  data->is_simulated = raw->is_simulated;
  PetscCall(MfpColumnsResolveRoles(raw));
  if (builder->saved) AdoptSavedChannels(builder);
  PetscCall(MfpEncodeCategories(raw));
  PetscCall(MfpJoinSeriesParts(raw));
  PetscCall(MfpSortAndMergeRows(raw, &data->calendar));
  PetscCall(MfpCheckSimilarIds(raw));
  PetscCall(ChooseCalendar(builder));
  PetscCall(ReadLengths(builder));
  PetscCall(MfpFillMissingRows(raw, &data->calendar, &data->is_regular));
  PetscCall(MfpFindSeriesEnds(raw));
  PetscCall(MfpMaskIsolatedValues(builder));
  if (!builder->saved) PetscCall(MfpSplitRows(raw, &data->calendar, &builder->split_description));
  if (!builder->saved) PetscCall(MfpComputeColumnStatistics(raw));
  PetscCall(OrderChannels(builder));
  PetscCall(MfpHashAndMaskOutliers(builder));
  PetscCall(MfpReadTargetBounds(builder));
  PetscCall(MfpCollectAttributes(builder));
  if (builder->saved) PetscCall(SplitForSavedModel(builder));
  PetscCall(MfpDatasetBuilderComputeLayout(builder));
  PetscCall(MfpHashLabels(builder));
  PetscCall(MfpDatasetBuilderDescribe(builder));
  PetscFunctionReturn(PETSC_SUCCESS);
}
