# Target tags and lemmas on 5,000 pairs, Upper Sorbian to German.
#
#     interleave run examples/studies/sorbian.yaml --data DATA_DIR --folder work/sorbian
#
# DATA_DIR holds 10,000 training pairs of WMT20's very-low-resource task (the Sorbian Institute and
# the Witaj Sprachzentrum), with its `devel` set as valid. The German side is CoNLL-U,
# model-labelled by spaCy's de_core_news_sm.

title: Upper Sorbian to German

corpora:
  hsb-de:
    train: [train.hsb.gz, train.de.conllu.gz]
    valid: &valid [valid.hsb.gz, valid.de.conllu.gz]
    test: {valid: *valid}

sizes: [5000]
errors: false
average: 1
arch: interleave_transformer_conv
train: {max-epoch: 20, brevity-penalty: 0, keep-last-epochs: 1, validate-interval: 5}

systems:
  none:
  word-embeddings: {arch: interleave_transformer_conv_word}
  msd: {target_tags: msd, tag_decoder: factored}
  lemma-msd: {target_tags: lemma-msd, tag_decoder: factored}
