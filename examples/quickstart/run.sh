#!/usr/bin/env bash
# Train, translate and analyse on a synthetic English-German corpus.  Usage: run.sh WORK_DIR
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)
mkdir -p "${1:?usage: run.sh WORK_DIR}"
cd "$1"
plugin=(--user-dir "$(interleave user-dir)" --task interleaved_translation)

python "$here/grammar.py" corpus

# A system's directory is kept, so a second run only resumes it.
train_system() {
  local name=$1 tags=$2
  mkdir -p "$name"
  [ -d "$name/bin" ] || interleave prepare -s en -t de --target-tags "$tags" --vocab-size 520 \
    --train corpus/train.{en,de}.conllu --valid corpus/valid.{en,de}.conllu \
    --test corpus/test.{en,de}.conllu --destdir "$name/bin" > "$name/prepare.log"
  fairseq-train "$name/bin" "${plugin[@]}" --criterion interleaved_cross_entropy \
    --arch interleave_transformer_tiny --encoder-embed-dim 64 --encoder-layers 2 --decoder-layers 2 \
    --optimizer adam --adam-betas '(0.9, 0.98)' --lr 0.006 --lr-scheduler inverse_sqrt \
    --warmup-updates 100 --clip-norm 1 --dropout 0 --batch-size 40 --max-epoch 7 --num-workers 0 \
    --no-epoch-checkpoints --save-dir "$name" > "$name/train.log" 2>&1 ||
    { tail "$name/train.log" >&2; return 1; }
  interleave translate "$name/checkpoint_best.pt" corpus/test.en -o "$name.de"
}

echo "Training two small systems side by side, without tags and with morphological tags..."
trap 'kill $(jobs -p) 2> /dev/null || true' EXIT
OMP_NUM_THREADS=1 train_system untagged none &
baseline=$!
OMP_NUM_THREADS=1 train_system msd msd
wait "$baseline"

cat msd/prepare.log
interleave accuracy msd/bin msd/checkpoint_best.pt --json > msd/accuracy.json &
interleave accuracy msd/bin msd/checkpoint_best.pt
wait $!
echo
interleave score --ref corpus/test.de untagged.de msd.de

for name in untagged msd; do
  python "$here/lemmatize.py" corpus/train.de.conllu "$name.de" > "$name.conllu"
done
interleave report --ref corpus/test.de.conllu --source corpus/test.en \
  untagged=untagged.conllu msd=msd.conllu --tags untagged=none,none --tags msd=none,msd \
  --accuracy msd=msd/accuracy.json --title "Synthetic English to German" -o report.html
echo "The report is $PWD/report.html"
