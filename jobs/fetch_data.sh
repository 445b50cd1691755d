#!/usr/bin/env bash
# Downloads public data sets into $MFP_DATA (by default data/), laid out as the decks expect them.
#
#     jobs/fetch_data.sh [eigenworms] [beijing] [physionet] [ett] [airports] [worm] [humanoid]
#
# Without names it fetches them all. A set that is already there is left alone. MFP_MIRROR names a folder that
# holds the downloads already, for a cluster with no internet. worm needs NumPy, and humanoid also PyTorch.
# doc/data.md credits each set.
set -euo pipefail

root=$(cd "$(dirname "$0")/.." && pwd)
data=${MFP_DATA:-$root/data}
python=${PYTHON:-python3}
sets=(eigenworms beijing physionet ett airports worm humanoid)

download() {
  local name=${1##*/}
  if [[ ${MFP_MIRROR:-} ]]; then
    cp "$MFP_MIRROR/$name" .
  else
    curl --fail --location --retry 3 --progress-bar --output "$name" "$1"
  fi
}

# Each of these runs in an empty folder, and leaves the set's files in its subfolder ready/.

fetch_eigenworms() {
  download https://www.timeseriesclassification.com/aeon-toolkit/EigenWorms.zip
  unzip -qj EigenWorms.zip '*EigenWorms_TRAIN.ts' '*EigenWorms_TEST.ts' -d ready
}

fetch_beijing() {
  download https://archive.ics.uci.edu/static/public/501/beijing+multi+site+air+quality+data.zip
  unzip -qj ./*.zip -d outer
  find outer -name '*.zip' -exec unzip -qjo {} -d outer ';'
  mv outer/PRSA_Data_*.csv ready
}

fetch_physionet() {
  download https://physionet.org/files/challenge-2012/1.0.0/set-a.tar.gz
  tar -xzf set-a.tar.gz -C ready set-a
}

fetch_ett() {
  download https://raw.githubusercontent.com/zhouhaoyi/ETDataset/main/ETT-small/ETTh1.csv
  mv ETTh1.csv ready
}

fetch_airports() {
  download http://opsahl.co.uk/tnet/datasets/USairport500.txt
  mv USairport500.txt ready
}

fetch_worm() {
  download https://raw.githubusercontent.com/oist/Physics-of-Behavior-Tutorials/71d9b9b2e108b30ee791eb9a8564698041c9a092/data/eigenworm.npy
  "$python" "$root/benchmarks/arrays_to_csv.py" worm eigenworm.npy ready/n2_foraging_1worm.csv
}

fetch_humanoid() {
  local folder=https://github.com/mit-biomimetics/fld/raw/HEAD/resources/robots/mit_humanoid/datasets/misc motion
  for motion in back jog jog_slow run side_left side_right step step_fast stride; do
    download "$folder/motion_data_$motion.pt"
    "$python" "$root/benchmarks/arrays_to_csv.py" humanoid "motion_data_$motion.pt" "ready/motion_data_$motion.csv"
  done
}

# A set appears whole or not at all.
fetch() {
  local folder=$data/${1/airports/networks} scratch
  if [[ -e $folder/USairport500.txt || ($1 != airports && -d $folder && -n $(ls -A "$folder")) ]]; then
    echo "$1 is already in $folder"
    return
  fi
  scratch=$(mktemp -d "$data/.$1.XXXXXX")
  # shellcheck disable=SC2064 # the name is gone by the time that the trap runs
  trap "rm -rf $(printf %q "$scratch")" EXIT
  mkdir "$scratch/ready"
  cd "$scratch"
  "fetch_$1"
  mkdir -p "$folder"
  mv ready/* "$folder"
  echo "$1 is now in $folder"
}

(($#)) || set -- "${sets[@]}"
for name in "$@"; do
  if [[ " ${sets[*]} " != *" $name "* ]]; then
    echo "error: there is no data set $name; there are ${sets[*]}" >&2
    exit 2
  fi
done

mkdir -p "$data"
data=$(cd "$data" && pwd)
[[ -z ${MFP_MIRROR:-} ]] || MFP_MIRROR=$(cd "$MFP_MIRROR" && pwd)
failed=()
for name in "$@"; do
  fetch "$name" & # a subshell that keeps set -e, which a condition would switch off
  wait $! || failed+=("$name")
done
if ((${#failed[@]})); then
  echo "error: could not fetch ${failed[*]}" >&2
  exit 1
fi
echo "Decks find them after: export MFP_DATA=$data"
