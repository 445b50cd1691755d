# shellcheck shell=bash
# What every Slurm script here shares: run mfp_hpc, have it checkpoint on Slurm's warning, and requeue.
# The script asks for the warning with `#SBATCH --signal=B:USR1@SECONDS`. See doc/clusters.md.
#
#   MFP_HPC           the program (build/mfp_hpc)
#   MFP_LAUNCHER      mpirun, or for instance "srun --mpi=pmix"
#   MFP_OUT           the parent of the output directories (out)
#   MFP_MAX_REQUEUES  after so many the job gives up (50)

MFP_OUT=${MFP_OUT:-out}
export OPENBLAS_NUM_THREADS=${OPENBLAS_NUM_THREADS:-1} # or each rank starts a thread for each core
export SLURM_KILL_BAD_EXIT=1                          # or srun lets the others wait for a dead rank
mfp_launcher_pid='' mfp_signal='' mfp_directory='' mfp_resume_record=''

mfp_forward_signal() {
  [[ $mfp_signal == TERM ]] || mfp_signal=$1
  mfp_interrupted=yes
  [[ -z $mfp_launcher_pid ]] || kill -USR1 "$mfp_launcher_pid" 2>/dev/null || true
}
trap 'mfp_forward_signal USR1' USR1
trap 'mfp_forward_signal TERM' TERM

# Ends the script. SIGTERM means that the job was cancelled, or that Slurm requeues it itself.
mfp_requeue() {
  [[ $mfp_signal != TERM ]] || exit 0
  if ((${SLURM_RESTART_COUNT:-0} >= ${MFP_MAX_REQUEUES:-50})); then
    [[ ! -d $mfp_directory ]] || printf '%s\n' "$mfp_directory" >"$mfp_resume_record"
    echo "error: the job was requeued ${SLURM_RESTART_COUNT:-0} times; submit it again to go on" >&2
    exit 1
  fi
  # One task of an array has the id of the whole array, so name the task.
  local job=${SLURM_ARRAY_JOB_ID:-$SLURM_JOB_ID}${SLURM_ARRAY_TASK_ID:+_$SLURM_ARRAY_TASK_ID}
  echo "Requeueing job $job."
  scontrol requeue "$job"
  exit
}

# mfp_choose_directory NAME [ARGUMENT ...]: sets mfp_directory to $MFP_OUT/NAME-JOBID. If a job with the same
# name and arguments reached the requeue limit, this job takes over its directory and resumes.
mfp_choose_directory() {
  local checksum previous
  checksum=$(printf '%s\0' "$PWD" "$@" | cksum)
  mfp_directory=$MFP_OUT/$1-$SLURM_JOB_ID
  mfp_resume_record=$MFP_OUT/.resume-${checksum%% *}
  [[ -f $mfp_resume_record && ! -e $mfp_directory ]] || return 0
  previous=$(<"$mfp_resume_record")
  rm -f "$mfp_resume_record"
  if [[ -d $previous ]] && mv "$previous" "$mfp_directory"; then
    echo "Resuming the job in $previous, which is now $mfp_directory."
  fi
}

# mfp_run RANKS OUTPUT DECK [section.key=value ...]
# Returns only if the run is finished, which it may have been already; so a script can make several in turn.
mfp_run() {
  local ranks=$1 output=$2 deck=$3 launcher argument start_time status=0
  shift 3
  for argument; do [[ ${argument,,} != run.output=* ]] || output=${argument#*=}; done
  # The summary is read below, so interpret the path as mfp_hpc does.
  if [[ $output =~ ^[\"\'](.*)[\"\']$ ]]; then output=${BASH_REMATCH[1]}; fi
  [[ $output != \~/* ]] || output=$HOME/${output:2}
  start_time=$(date +%s)
  read -ra launcher <<<"${MFP_LAUNCHER:-mpirun}"
  [[ -z $mfp_signal ]] || mfp_requeue

  # Bash handles signals only while it waits for a job in the background, and each one ends the wait.
  "${launcher[@]}" -n "$ranks" "${MFP_HPC:-build/mfp_hpc}" "$deck" "$@" "run.output=$output" &
  mfp_launcher_pid=$! mfp_interrupted=yes
  while [[ -n $mfp_interrupted ]]; do
    mfp_interrupted='' status=0
    wait "$mfp_launcher_pid" || status=$?
  done
  mfp_launcher_pid=''

  # A warning that comes while the ranks are still starting kills them.
  if ((status != 0)); then
    [[ -z $mfp_signal ]] || mfp_requeue
    exit "$status"
  fi
  if grep -qs '"stopped_by": "stop_file"' "$output/summary.json"; then exit 0; fi
  if grep -qs '"status": "stopped"' "$output/summary.json"; then mfp_requeue; fi
  # A run that stops during its set-up leaves an earlier run's summary in place.
  if [[ -n $mfp_signal ]] && (($(stat -c %Y "$output/summary.json" 2>/dev/null || echo 0) < start_time)); then
    mfp_requeue
  fi
}

# mfp_rank_counts: 1, 2, 4, ... and lastly all of the job's ranks.
mfp_rank_counts() {
  local ranks
  for ((ranks = 1; ranks < SLURM_NTASKS; ranks *= 2)); do echo "$ranks"; done
  echo "$SLURM_NTASKS"
}

# mfp_scalar OUTPUT KEY: a number from the run's summary.json; nothing if it has none.
mfp_scalar() {
  sed -n "s/^  \"$2\": \([^,]*\),\?$/\1/p" "$1/summary.json"
}

# mfp_scaling_table STUDY strong|weak: writes STUDY/scaling.csv from the runs in STUDY/RANKS.
# The time is that of an iteration where there is training, and otherwise of the whole run.
mfp_scaling_table() {
  local ranks seconds
  for ranks in $(mfp_rank_counts); do
    seconds=$(mfp_scalar "$1/$ranks" seconds_per_iteration)
    echo "$ranks ${seconds:-$(mfp_scalar "$1/$ranks" seconds)} $(mfp_scalar "$1/$ranks" peak_mib)"
  done | LC_ALL=C awk -v kind="$2" '
    NR == 1 { one = $2; print "ranks,seconds,efficiency,peak_mib" }
    { printf "%d,%.4g,%.3f,%.0f\n", $1, $2, one / $2 / (kind == "strong" ? $1 : 1), $3 }' | tee "$1/scaling.csv"
}
