#!/usr/bin/env bash
# Builds with AddressSanitizer, LeakSanitizer and UBSan in build-sanitize/, and runs the unit tests and a short run
# of each task. Any finding fails the script.
set -euo pipefail
cd "$(dirname "$0")/.."
root=$PWD build=$PWD/build-sanitize

# The double-precision tests would compile most sources a second time.
unit_tests=()
for source in tests/unit/test_*.c; do
  [[ $source == *_double.c ]] || unit_tests+=("$(basename "$source" .c)")
done
cmake -S . -B "$build" --log-level=WARNING -DMFP_SANITIZE=address,undefined -DCMAKE_BUILD_TYPE=Debug \
  -DCMAKE_C_FLAGS_DEBUG=-Og
cmake --build "$build" --parallel "$(nproc)" --target mfp_hpc "${unit_tests[@]}" | sed '/^\[/d'

# The suppressions match frames inside libraries that have no frame pointers, which needs the slow unwinder.
export ASAN_OPTIONS=fast_unwind_on_malloc=0:malloc_context_size=12:allocator_may_return_null=1
export LSAN_OPTIONS=suppressions=$root/tests/support/leaks.supp:print_suppressions=0
export UBSAN_OPTIONS=print_stacktrace=1
export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1 OMPI_MCA_rmaps_base_oversubscribe=1
export PRTE_MCA_rmaps_default_mapping_policy=:oversubscribe OMPI_MCA_mpi_yield_when_idle=1

status=0
unset MFP_DATA # reading the public data sets would take longer than everything else
ctest --test-dir "$build" --parallel "$(nproc)" --output-on-failure --no-tests=error -L unit -E _double || status=1

output=$(mktemp -d)
trap 'rm -rf "$output"' EXIT

# run_deck RANKS NAME DECK [section.key=value ...]; DECK may be empty
run_deck() {
  local launcher=() name=$2 deck=$3
  (($1 == 1)) || launcher=("${MPIEXEC:-mpirun}" -n "$1")
  shift 3
  echo "$name: $deck $*"
  timeout 600 "${launcher[@]}" "$build/mfp_hpc" ${deck:+"input/$deck"} "$@" "run.output=$output/$name" \
    >"$output/log" 2>&1 || { cat "$output/log" && status=1; }
}

control=(model.steps=4 model.particles=32 control.paths=1 control.scoring_particles=64 train.iterations=3)
run_deck 2 simulate kuramoto.in model.steps=5 model.particles=200 record.snapshots=2 run.wall_limit=0s
run_deck 1 simulate kuramoto.in model.steps=5 model.particles=200 record.snapshots=2
run_deck 1 deep_graphon systemic_risk.in "${control[@]}"
run_deck 1 deep_bsde systemic_risk.in "${control[@]}" control.method=deep_bsde
run_deck 2 riccati systemic_risk.in "${control[@]}" control.method=riccati "equations.initial.x=floor(11*u) + normal()"
run_deck 1 stationary ergodic_jumps.in control.method=riccati
run_deck 2 grid systemic_risk.in "${control[@]}" control.method=grid grid.tolerance=0.05
run_deck 1 finite_states sis_finite.in control.paths=1
run_deck 1 operator operator_s1.in train.iterations=3 model.particles=32 operator.test_laws=2
run_deck 1 calibrate calibration.in model.steps=10 model.particles=64

worm=(run.task=forecast data.path=builtin:worm "data.span=0,60" "data.channels=*1,*2" data.horizon=4 data.context=12
  train.iterations=2 train.batch=4)
run_deck 2 forecast "" "${worm[@]}" forecast.samples=2
run_deck 1 predict "" "run.load=$output/forecast" run.mode=predict "${worm[@]:1:2}"
run_deck 1 paper "" "${worm[@]}" forecast.agent=paper forecast.predictors=4 forecast.width=8 forecast.steps=2

((status != 0)) || echo "The sanitizers found nothing, in $SECONDS s"
exit "$status"
