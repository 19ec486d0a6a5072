# Which annotation helps on 10,000 pairs of Multi30k, English to German?
#
#     interleave run examples/studies/multi30k.yaml --data DATA_DIR --folder work/multi30k
#
# DATA_DIR holds the raw text of github.com/multi30k/dataset (data/task1/raw), with val.* renamed
# to valid.* and test_2016_flickr.* to test.*. The tags are model-labelled, by spaCy's
# en_core_web_sm and de_core_news_sm.
#
# The flags were chosen on the validation set with the untagged transformer alone. Batches are
# counted in sentences, so tags do not change the number of updates. The recurrent
# model has about the transformer's size.

title: Tags on Multi30k

corpora:
  en-de:
    train: [train.en.gz, train.de.gz]
    valid: [valid.en.gz, valid.de.gz]
    test: [test.en.gz, test.de.gz]
    aux:
      msd: source

tagger: {name: spacy}
sizes: [10000]
vocab_size: 4000

train:
  optimizer: muon
  adam-betas: (0.9, 0.98)
  lr: 0.008
  weight-decay: 0.2
  lr-scheduler: linear_decay
  warmup-updates: 50
  dropout: 0.15
  label-smoothing: 0.1
  batch-size: 96
  max-epoch: 10
  keep-last-epochs: 1

systems:
  none:
  target-dummy: {target_tags: dummy}
  target-pos: {target_tags: pos}
  target-msd: {target_tags: msd}
  source-msd: {source_tags: msd}
  source-msd-target-pos: {source_tags: msd, target_tags: pos}
  factored-msd: {target_tags: msd, tag_decoder: factored}
  multitask-adapted:
    aux: [msd]
    sharing: encoder
    schedule: adapted
    train: {adapt-after: 1200, word-input: states}

groups:
  transformer:
    arch: interleave_transformer_tiny
    seeds: [1, 2, 3]
  recurrent:
    arch: interleave_rnn
    seeds: [1]
    systems: [none, source-msd-target-pos, multitask-adapted]
    train:
      encoder-embed-dim: 128
      encoder-hidden-size: 128
      attention-dim: 128
      decoder-embed-dim: 128
      decoder-hidden-size: 256
      decoder-out-embed-dim: 128
      share-all-embeddings: true
      dropout: 0.2
      clip-norm: 1
