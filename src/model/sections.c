/// The deck sections of a model.
#include "model/model.h"

#define KEY(key, field, kind) MFP_KEY(key, MfpModelSettings, field, kind)
static const MfpKey keys[] = {
    {KEY("states", states, LIST), "x",
     "names of the states; x[100] declares a vector, and s{S, I} a finite state"},
    {KEY("controls", controls, LIST), "", "names of the controls; a[100] declares a vector"},
    {KEY("horizon", horizon, REAL), "1",
     "the time at which the model ends; it starts at 0. inf states the stationary problem", 1e-30, 1e30,
     .allows_infinity = true},
    {KEY("discount", discount, REAL), "0", "the rate at which costs are discounted", 0, 1e30},
    {KEY("steps", step_count, INTEGER), "100", "even time steps up to the horizon", 1, 2e9},
    {KEY("step_size", step_size, REAL), "auto", "the time step of particles if the horizon is inf", 1e-30,
     1e30},
    {KEY("particles", particle_count, INTEGER), "auto", "particles in one population", 1, 1e12},
    {KEY("scheme", scheme, CHOICE), "euler",
     "Euler-Maruyama; with the drift tamed, for superlinear drift; weak second order, for additive noise; or "
     "a splitting that gives stiff drift to ARKODE",
     .choices = "euler|tamed|weak2|split"},
    {KEY("tolerance", tolerance, REAL), "1e-4",
     "error that the split scheme allows in a step, relative to a state's size", 1e-12, 0.1},
    {KEY("bandwidth", bandwidth, REAL), "auto",
     "the kernel width of density() among particles, in standard deviations; auto is 0.15, or 0.35 in two "
     "dimensions",
     0.02, 1},
    {0}};

const MfpSection mfp_model_section = {"model", "the shape and discretisation of a formula model", keys};
const MfpSection mfp_graphons_section = {
    "graphons", "the graphons through which particles interact",
    .formulas =
        "NAME = a formula of u and v, or network(\"file\", options) with any of the options normalize, "
        "transpose, undirected, unweighted and no_loops"};
const MfpSection mfp_equations_section = {
    "equations", "the dynamics and costs, as formulas",
    .formulas =
        "initial.x and drift.x for each state x; diffusion.x, diffusion.x.y and diffusion.x.common; rate.x "
        "and jump.x; "
        "rate.s.A.B for a finite state s; running_cost, terminal_cost and exit_cost; bounds.x = low, high "
        "for a state or control; "
        "boundary.x and reset.x; policy.a for a control a. Any other name is a constant or an abbreviation"};
const MfpSection mfp_observables_section = {
    "observables", "quantities that are averaged over the particles and recorded through time",
    .formulas = "NAME = a formula of t, u, the states and the controls"};
