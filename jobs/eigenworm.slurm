#!/usr/bin/env bash
# The paper's EigenWorms experiment on 256 ranks:  sbatch jobs/eigenworm.slurm [section.key=value ...]
#SBATCH --job-name=eigenworm
#SBATCH --ntasks=256 --time=12:00:00
#SBATCH --signal=B:USR1@300 --requeue --open-mode=append
set -euo pipefail
# shellcheck source=jobs/common.sh
source "${MFP_JOBS:-jobs}/common.sh"

mfp_run "$SLURM_NTASKS" "$MFP_OUT/eigenworm_uea" input/eigenworm_uea.in "$@"
