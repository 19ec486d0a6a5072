#!/usr/bin/env bash
# The recommended recipe on Multi30k, English to German, from raw text to WORK_DIR/test.de.
# Usage: recipe.sh [DATA_DIR [WORK_DIR]]    Without DATA_DIR, Multi30k is downloaded.
set -euo pipefail
data=${1:-} work=${2:-work/recipe}
source "$(dirname "$0")/common.sh"

pair_count=$(gzip -cdf "$(text train en)" | wc -l)
prepare model text --vocab-size "$(interleave recipe "$pair_count" --vocab-size)"
read -ra flags < <(interleave recipe "$pair_count")
fairseq-train "$work/model/bin" "${plugin[@]}" "${flags[@]}" ${EPOCHS:+--max-epoch "$EPOCHS"} \
  --keep-last-epochs 5 --log-format simple --save-dir "$work/model"
interleave average "$work/model" --last 5 -o "$work/model.pt"
interleave translate "$work/model.pt" "$(text test en)" -o "$work/test.de"
interleave score --ref "$(text test de)" --lowercase "$work/test.de"
