#include "tasks/control/problem/problem.h"

#define KEY(key, field, kind) MFP_KEY(key, MfpControlSettings, field, kind)

static const MfpKey keys[] = {
    {KEY("method", method, CHOICE), "auto",
     "learn the feedback, learn the maximum principle's costate, solve a linear-quadratic model exactly, "
     "score the formulas policy.<control>, or solve on a grid; auto is deep_graphon for a plain diffusion",
     .choices = "deep_graphon|deep_bsde|riccati|given|grid"},
    {KEY("equilibrium", equilibrium, CHOICE), "social",
     "minimise the population's cost, or let each agent minimise its own", .choices = "social|nash"},
    {KEY("verify", verify, BOOLEAN), "true",
     "check a learned control with a second method, and continue training from any better solution",
     .excluded_from_run_hash = true},
    {KEY("tolerance", tolerance, REAL), "0.01",
     "the largest gap and exploitability of a converged control, relative to its cost", 1e-6, INFINITY,
     .excluded_from_run_hash = true},
    {KEY("compare", compare, BOOLEAN), "true",
     "compare with the Riccati solution, or verify with the grid, where they apply; false leaves restarts"},
    {KEY("cost_tolerance", cost_tolerance, REAL), "auto",
     "scoring adds populations until cost_error / |cost| is at most this", 0, 1},
    {KEY("gap_tolerance", gap_tolerance, REAL), "2e-6",
     "scoring adds populations until gap_error is at most this, or a tenth of the gap", 0, 1},
    {KEY("paths", max_path_count, INTEGER), "auto",
     "the limit on scored particle paths; at least four populations are scored, and each counts as 256 or "
     "more",
     1, 1e15},
    {KEY("scoring_particles", scoring_particle_count, INTEGER), "auto",
     "particles in each scored population; the default increases if the cost is biased", 2, 1e12},
    {KEY("players", player_count, INTEGER), "0",
     "score finite populations of this many independent players; 0 for the mean field", 0, 1e12},
    {KEY("test_laws", test_law_count, INTEGER), "20",
     "samples of a random initial law whose gaps are scored separately", 0, 10000},
    {KEY("response_iterations", response_iteration_count, INTEGER), "auto",
     "iterations of a game's best response; dispersed restarts take 40% of them each, and 0 skips both", 0,
     1e9},
    {KEY("reduce_variance", reduce_variance, BOOLEAN), "true",
     "train with antithetic pairs, and Deep Graphon with a control variate"},
    {KEY("riccati_times", riccati_time_count, INTEGER), "auto",
     "times at which results.h5 stores K, Kbar and Lambda; at most one for each step, and the horizon", 2,
     1e6},
    {KEY("segments", segment_count, INTEGER), "auto",
     "segments of Deep BSDE's multiple shooting; each starts from a learned costate", 1, 1e9},
    {KEY("sweeps", fixed_point_iteration_count, INTEGER), "auto",
     "Deep BSDE's fixed-point and Newton iterations in a time step", 0, MFP_MAX_FIXED_POINT_ITERATIONS},
    {KEY("mismatch_tolerance", mismatch_tolerance, REAL), "auto",
     "the largest RMS residual of Deep BSDE's costate, relative to the RMS costate", 0, INFINITY,
     .excluded_from_run_hash = true},
    MFP_DEEPONET_KEYS(MfpControlSettings, network),
    {0}};

const MfpSection mfp_control_section = {"control", "optimal control and games of a formula model", keys};
