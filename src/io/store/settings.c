/// The keys of [run].
#include "io/store/run.h"

#define KEY(key, field, kind) MFP_KEY(key, MfpRunSettings, field, kind)

static const MfpKey keys[] = {
    {KEY("task", task, CHOICE), "", "what to do; with run.load, by default what that model was made for",
     .choices = "forecast|control|simulate|operator|calibrate"},
    {KEY("mode", mode, CHOICE), "train",
     "train a model, score the one in run.load, only predict with it, or backtest a forecaster",
     .choices = "train|evaluate|predict|backtest"},
    {KEY("load", load, PATH), "", "a model.h5 from an earlier run, or its directory"},
    {KEY("output", output, PATH), "",
     "the output directory; by default under out/, named for the deck and its overrides",
     .excluded_from_run_hash = true},
    {KEY("seed", seed, INTEGER), "1", "the seed of all random numbers; it never changes a split"},
    {KEY("wall_limit", wall_limit, DURATION), "never",
     "write a checkpoint and stop before this much time has passed", .excluded_from_run_hash = true},
    {KEY("checkpoint_every", checkpoint_every, DURATION), "10m", "time between checkpoints",
     .excluded_from_run_hash = true},
    {KEY("device", device, CHOICE), "cpu",
     "where particles and networks are computed; emulated runs the GPU kernels on the CPU, for tests",
     .choices = "cpu|gpu|emulated", .excluded_from_run_hash = true},
    {KEY("ranks_per_population", ranks_per_population, INTEGER), "auto",
     "ranks that share one population's particles", .min = 1, .max = INT_MAX, .excluded_from_run_hash = true},
    {0},
};

const MfpSection mfp_run_section = {"run", "the task, its output directory and its limits", keys, nullptr};
