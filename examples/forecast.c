/// Forecasts a history that is held in memory, here a wave in each channel:
///
///     mfp_hpc ../input/eigenworm.in run.output=out/eigenworm
///     ./example_forecast out/eigenworm
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include <mfp/forecast.h>

static void Check(MfpStatus status)
{
  if (status == MFP_OK) return;
  fprintf(stderr, "error: %s\n", MfpLastError());
  MPI_Abort(MPI_COMM_WORLD, EXIT_FAILURE);
}

int main(int argc, char **argv)
{
  MfpForecastModel model;

  MPI_Init(&argc, &argv);
  Check(MfpForecastModelLoad(MPI_COMM_WORLD, argv[1], &model));
  const MfpForecastModelInfo info = MfpForecastModelGetInfo(model);

  double history[info.context][info.channels];
  for (int row = 0; row < info.context; row++)
    for (int k = 0; k < info.channels; k++) history[row][k] = cos(0.2 * row - 1.6 * k) * (k < 2 ? 6 : 1);

  double forecast[info.horizon][info.targets], lower[info.horizon][info.targets],
      upper[info.horizon][info.targets];
  const MfpSeriesArrays series = {.rows = info.context, .values = *history};
  const MfpForecastInput input = {.columns = info.channels, .count = 1, .series = &series};
  const MfpForecastOutput output = {.forecast = *forecast, .lower_90 = *lower, .upper_90 = *upper};
  Check(MfpForecastModelPredict(model, &input, &output));

  printf("lead,channel,forecast,lower_90,upper_90\n");
  for (int lead = 0; lead < info.horizon; lead++)
    for (int k = 0; k < info.targets; k++)
      printf("%d,%s,%.6f,%.6f,%.6f\n", lead + 1, info.names[k], forecast[lead][k], lower[lead][k],
             upper[lead][k]);

  Check(MfpForecastModelDestroy(&model));
  MPI_Finalize();
  return EXIT_SUCCESS;
}
