# Shared by the Multi30k examples. Expects $data (a directory, or empty to download) and $work.
plugin=(--user-dir "$(interleave user-dir)")
# The flags of run.sh and multitask.sh. recipe.sh uses the recommended ones instead.
adam_flags=(--optimizer adam --adam-betas '(0.9, 0.98)' --lr 0.003 --lr-scheduler inverse_sqrt
  --warmup-updates 600 --dropout 0.15 --label-smoothing 0.1 --max-tokens 3584
  --arch interleave_transformer_tiny --keep-last-epochs 5 --num-workers 0 --log-format simple)
declare -A published=([train]=train [valid]=val [test]=test_2016_flickr)
mkdir -p "$work"

# Prints the path of a split's raw text, under our name or the published one.
text() {
  local name
  for name in "$1.$2"{,.gz} "${published[$1]}.$2"{,.gz}; do
    [ -n "$data" ] && [ -f "$data/$name" ] && { echo "$data/$name"; return; }
  done
  [ -z "$data" ] || { echo "$data: has no $1.$2 or $1.$2.gz" >&2; return 1; }
  name=$work/$1.$2.gz
  if [ ! -f "$name" ]; then
    curl --fail --silent --show-error --location --output "$name.part" \
      "https://raw.githubusercontent.com/multi30k/dataset/master/data/task1/raw/${published[$1]}.$2.gz" &&
      mv "$name.part" "$name" || return 1
  fi
  echo "$name"
}

# Prints the path of a split's CoNLL-U, which stanza makes if the directory has none.
annotated() {
  local name raw
  for name in "$data/$1.$2".conllu{,.gz} "$work/$1.$2.conllu"; do
    [ -f "$name" ] && { echo "$name"; return; }
  done
  raw=$(text "$1" "$2") && interleave annotate --lang "$2" "$raw" -o "$name" && echo "$name"
}

# prepare NAME text|annotated FLAGS...
prepare() {
  local directory=$work/$1/bin find=$2 split source target splits=()
  [ -d "$directory" ] && return
  for split in train valid test; do
    source=$("$find" "$split" en)
    target=$("$find" "$split" de)
    splits+=("--$split" "$source" "$target")
  done
  interleave prepare -s en -t de "${splits[@]}" --destdir "$directory" "${@:3}"
}
