# What helps on 5,000 pairs of TED talks, German to English?
#
#     interleave run examples/studies/iwslt14.yaml --data DATA_DIR --folder work/iwslt14
#
# DATA_DIR holds 5,000 training, 1,000 validation and the standard 6,750 test pairs of IWSLT 2014
# (Cettolo, Girardi and Federico 2012), lowercased and tokenised, as CoNLL-U. The tags are
# model-labelled, by spaCy's de_core_news_sm and en_core_web_sm.
#
# Choose settings by the validation report alone. An epoch with added phrases or with both
# directions is longer, so such a system gets fewer.

title: 5,000 pairs of TED talks

corpora:
  de-en:
    train: [train.de.conllu.gz, train.en.conllu.gz]
    valid: [valid.de.conllu.gz, valid.en.conllu.gz]
    test:
      valid: [valid.de.conllu.gz, valid.en.conllu.gz]
      test: [test.de.conllu.gz, test.en.conllu.gz]

vocab_size: 2000
score: {tokenize: none}
errors: false
# The last epoch, instead of the best one.
average: 1

train:
  optimizer: muon
  adam-betas: (0.9, 0.98)
  lr: 0.008
  weight-decay: 0.15
  lr-scheduler: linear_decay
  warmup-updates: 100
  dropout: 0.1
  label-smoothing: 0.1
  batch-size: 64
  keep-last-epochs: 1

systems:
  plain:
    train: {max-epoch: 16}
  swapped-phrases:
    train: {max-epoch: 16, swap-phrases: 0.3}
  convolutions:
    train: {max-epoch: 16, convolutions: 1}
  convolutions-phrases:
    train: {max-epoch: 10, convolutions: 1, swap-phrases: 0.3, add-phrases: 0.6}
  conv-phrases:
    arch: interleave_transformer_conv
    train: {max-epoch: 13, swap-phrases: 0.3, add-phrases: 0.6}

  plain-long:
    train: &long {max-epoch: 48, dropout: 0.2, split-pieces: 0.05}
  word-dropout:
    train: &word-dropout {<<: *long, source-word-dropout: 0.1, target-word-dropout: 0.1}
  word-dropout-bidirectional:
    train: {<<: *word-dropout, bidirectional: 0.4, max-epoch: 34}
  recipe:
    arch: interleave_transformer_conv
    train: &recipe {max-epoch: 32, swap-phrases: 0.3, add-phrases: 0.6, split-pieces: 0.03}
  recipe-bidirectional:
    arch: interleave_transformer_conv
    train: {<<: *recipe, bidirectional: 0.39, max-epoch: 23}
  recipe-msd: &recipe-msd
    arch: interleave_transformer_conv
    source_tags: msd
    target_tags: msd
    tag_encoder: factored
    tag_decoder: factored
    train: *recipe
  recipe-dummy: {<<: *recipe-msd, source_tags: dummy, target_tags: dummy}
  word-embeddings:
    arch: interleave_transformer_conv_word
    train: &penalty {<<: *recipe, brevity-penalty: 1}
  word-embeddings-lemma-msd: &lemma-msd
    <<: *recipe-msd
    arch: interleave_transformer_conv_word
    source_tags: lemma-msd
    train: *penalty

  # All the flags of `interleave recipe 5000`.
  full:
    arch: interleave_transformer_conv_word
    train: &full {<<: *penalty, max-epoch: 64}
  full-lemma-msd: {<<: *lemma-msd, train: *full}
