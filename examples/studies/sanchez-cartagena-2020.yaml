# The grid of Sánchez-Cartagena et al. (2020): interleaved tags, for English and four languages in
# both directions, with a recurrent model and a transformer.
#
#     interleave run examples/studies/sanchez-cartagena-2020.yaml --data DATA_DIR --folder work/tags
#
# Bring the parallel corpora as plain text, and delete the pairs that you do not want: each one
# takes 16 trainings for every size and seed. The tags are model-labelled, by stanza.
#
# Our copy of the paper lacks its settings. The sizes, vocabulary, architectures and training flags
# below are ours, not the paper's, and have not been tuned on its corpora.

title: Interleaved tags

corpora:
  en-cs:
    train: [en-cs/train.en, en-cs/train.cs]
    valid: [en-cs/valid.en, en-cs/valid.cs]
    test: [en-cs/test.en, en-cs/test.cs]
  cs-en:
    train: [en-cs/train.cs, en-cs/train.en]
    valid: [en-cs/valid.cs, en-cs/valid.en]
    test: [en-cs/test.cs, en-cs/test.en]
  en-de:
    train: [en-de/train.en, en-de/train.de]
    valid: [en-de/valid.en, en-de/valid.de]
    test: [en-de/test.en, en-de/test.de]
  de-en:
    train: [en-de/train.de, en-de/train.en]
    valid: [en-de/valid.de, en-de/valid.en]
    test: [en-de/test.de, en-de/test.en]
  en-es:
    train: [en-es/train.en, en-es/train.es]
    valid: [en-es/valid.en, en-es/valid.es]
    test: [en-es/test.en, en-es/test.es]
  es-en:
    train: [en-es/train.es, en-es/train.en]
    valid: [en-es/valid.es, en-es/valid.en]
    test: [en-es/test.es, en-es/test.en]
  en-tr:
    train: [en-tr/train.en, en-tr/train.tr]
    valid: [en-tr/valid.en, en-tr/valid.tr]
    test: [en-tr/test.en, en-tr/test.tr]
  tr-en:
    train: [en-tr/train.tr, en-tr/train.en]
    valid: [en-tr/valid.tr, en-tr/valid.en]
    test: [en-tr/test.tr, en-tr/test.en]

tagger: {name: stanza}
sizes: [50000]
max_words: 80
seeds: [1]
vocab_size: 10000

train:
  optimizer: adam
  adam-betas: (0.9, 0.98)
  lr-scheduler: inverse_sqrt
  dropout: 0.3
  label-smoothing: 0.1
  share-all-embeddings: true
  max-tokens: 4096
  max-epoch: 200
  patience: 10
  no-epoch-checkpoints: true

systems:
  none:
  source-dummy: {source_tags: dummy}
  source-pos: {source_tags: pos}
  source-msd: {source_tags: msd}
  target-dummy: {target_tags: dummy}
  target-pos: {target_tags: pos}
  target-msd: {target_tags: msd}
  source-msd-target-pos: {source_tags: msd, target_tags: pos}

groups:
  recurrent:
    arch: interleave_rnn
    train: {lr: 0.001, warmup-updates: 1000, clip-norm: 1}
  transformer:
    arch: interleave_transformer_iwslt
    train: {lr: 0.0005, warmup-updates: 4000}
