#!/usr/bin/env bash
# Interleaved tags on Multi30k, English to German (Elliott, Frank, Sima'an and Specia 2016).
# Usage: run.sh [DATA_DIR [WORK_DIR]]    Without DATA_DIR, Multi30k is downloaded and tagged.
set -euo pipefail
data=${1:-} work=${2:-work/multi30k}
source "$(dirname "$0")/common.sh"
plugin+=(--task interleaved_translation)

# system NAME EPOCHS PREPARE_FLAGS...
system() {
  local directory=$work/$1
  prepare "$1" annotated "${@:3}"
  fairseq-train "$directory/bin" "${plugin[@]}" --criterion interleaved_cross_entropy "${adam_flags[@]}" \
    --max-epoch "${EPOCHS:-$2}" --save-dir "$directory"
  fairseq-generate "$directory/bin" "${plugin[@]}" --path "$directory/checkpoint_last.pt" > "$directory.out"
  interleave accuracy "$directory/bin" "$directory/checkpoint_last.pt"
}

system msd-pos 15 --source-tags msd --target-tags pos
system msd 10 --target-tags msd
interleave score --ref "$(text test de)" "$work"/{msd-pos,msd}.out
