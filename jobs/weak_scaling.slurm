#!/usr/bin/env bash
# The same work for each rank, on 1, 2, 4, ... ranks:
#   sbatch jobs/weak_scaling.slurm [KEY PER_RANK DECK [section.key=value ...]]
# sets KEY, such as model.particles or train.batch, to PER_RANK times the ranks.
#SBATCH --job-name=weak_scaling
#SBATCH --ntasks=256 --time=4:00:00 --exclusive
#SBATCH --signal=B:USR1@300 --requeue --open-mode=append
set -euo pipefail
# shellcheck source=jobs/common.sh
source "${MFP_JOBS:-jobs}/common.sh"

(($#)) || set -- model.particles 400000 input/kuramoto.in
key=$1 per_rank=$2
shift 2
mfp_choose_directory weak_scaling "$SLURM_NTASKS" "$@"
study=$mfp_directory
for ranks in $(mfp_rank_counts); do mfp_run "$ranks" "$study/$ranks" "$@" "$key=$((per_rank * ranks))"; done
mfp_scaling_table "$study" weak
