#!/usr/bin/env bash
# The same work on 1, 2, 4, ... ranks:  sbatch jobs/strong_scaling.slurm [DECK [section.key=value ...]]
#SBATCH --job-name=strong_scaling
#SBATCH --ntasks=256 --time=4:00:00 --exclusive
#SBATCH --signal=B:USR1@300 --requeue --open-mode=append
set -euo pipefail
# shellcheck source=jobs/common.sh
source "${MFP_JOBS:-jobs}/common.sh"

(($#)) || set -- input/eigenworm_uea.in train.iterations=10
mfp_choose_directory strong_scaling "$SLURM_NTASKS" "$@"
study=$mfp_directory
for ranks in $(mfp_rank_counts); do mfp_run "$ranks" "$study/$ranks" "$@"; done
mfp_scaling_table "$study" strong
