#!/usr/bin/env bash
# Five seeds for each of three graphons:  sbatch jobs/ablation.slurm [DECK [section.key=value ...]]
# For another study, export MFP_VARIANTS as a list of overrides, and give --array five tasks for each.
#SBATCH --job-name=ablation
#SBATCH --ntasks=64 --time=12:00:00 --array=0-14
#SBATCH --signal=B:USR1@300 --requeue --open-mode=append
set -euo pipefail
# shellcheck source=jobs/common.sh
source "${MFP_JOBS:-jobs}/common.sh"

deck=${1:-input/eigenworm_uea.in}
read -ra variants <<<"${MFP_VARIANTS:-forecast.graphon=exponential forecast.graphon=cosinusoidal forecast.graphon=none}"
variant=${variants[SLURM_ARRAY_TASK_ID / 5]}
seed=$((SLURM_ARRAY_TASK_ID % 5 + 1))
mfp_run "$SLURM_NTASKS" "$MFP_OUT/$(basename "$deck" .in)-ablation/${variant//[=\/]/-}/seed-$seed" \
  "$deck" "${@:2}" "$variant" "run.seed=$seed"
