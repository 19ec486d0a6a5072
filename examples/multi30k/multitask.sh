#!/usr/bin/env bash
# Translation, morphology and named entities in one model, beside single-task baselines.
# Usage: multitask.sh MULTI30K_DIR UD_DIR UNER_DIR [WORK_DIR]
# UD_DIR holds en_ewt-ud-{train,dev,test}.conllu[.gz], UNER_DIR en_ewt-ud-{dev,test}.iob2[.gz].
set -euo pipefail
data=$1 ud=${2:?name the treebank directory} uner=${3:?name the entity directory} work=${4:-work/multitask}
source "$(dirname "$0")/common.sh"
plugin+=(--task multitask_translation)
bin=$work/data/bin

# Nine in ten sentences of the entities' development set train, and the tenth validates.
gzip -cdf "$uner"/en_ewt-ud-dev.iob2* | (cd "$work" &&
  awk -v RS= -v ORS='\n\n' '{ print > (NR % 10 ? "entities.train" : "entities.valid") }')
prepare data text --aux msd "$ud"/en_ewt-ud-{train,dev,test}.conllu* \
  --aux ner "$work"/entities.{train,valid} "$uner"/en_ewt-ud-test.iob2*

train() {
  fairseq-train "$bin" "${plugin[@]}" --criterion multitask_cross_entropy "${adam_flags[@]}" \
    --word-input states --max-epoch "${EPOCHS:-15}" --save-dir "$work/$1" "${@:2}"
}
train translation --tasks mt
train tagging --tasks msd --max-epoch "${EPOCHS:-12}"
train multitask --sharing encoder --train-schedule adapted --adapt-after 3000

for name in translation multitask; do
  interleave translate "$work/$name/checkpoint_best.pt" "$(text test en)" -o "$work/$name.de"
done
interleave score --ref "$(text test de)" "$work"/{translation,multitask}.de
for name in tagging multitask; do
  interleave accuracy "$bin" "$work/$name/checkpoint_best.pt"
done
