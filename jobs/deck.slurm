#!/usr/bin/env bash
# Any deck:  sbatch --ntasks=64 jobs/deck.slurm DECK [section.key=value ...]
#SBATCH --job-name=mfp_hpc
#SBATCH --ntasks=64 --time=12:00:00
#SBATCH --signal=B:USR1@300 --requeue --open-mode=append
set -euo pipefail
# shellcheck source=jobs/common.sh
source "${MFP_JOBS:-jobs}/common.sh"

deck=${1:?usage: sbatch jobs/deck.slurm DECK [section.key=value ...]}
mfp_choose_directory "$(basename "$deck" .in)" "$@"
mfp_run "$SLURM_NTASKS" "$mfp_directory" "$@"
