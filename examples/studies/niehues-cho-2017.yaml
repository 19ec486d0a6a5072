# The grid of Niehues and Cho (2017): German to English, learnt together with German part-of-speech
# tagging and named entities.
#
#     interleave run examples/studies/niehues-cho-2017.yaml --data DATA_DIR --folder work/multitask
#
# Bring IWSLT's TED talks as plain text, the Tiger corpus as CoNLL-U with its STTS tags as XPOS,
# and GermEval 2014's files as they are.
#
# From the paper: sentences under 60 words, 40,000 joint pieces, the model's sizes, batches of 512
# tokens, Adam with two restarts, and early stopping. Unlike the paper, we keep case and do not
# truecase. The learning rate, dropout, clipping and the restarts' patience are ours.

title: Multi-task learning

corpora:
  de-en:
    train: [ted/train.de, ted/train.en]
    valid: [ted/dev2010.de, ted/dev2010.en]
    test:
      dev2010: [ted/dev2010.de, ted/dev2010.en]
      tst2013: [ted/tst2013.de, ted/tst2013.en]
      tst2014: [ted/tst2014.de, ted/tst2014.en]
    aux:
      xmsd: [tiger/train.conllu, tiger/dev.conllu, tiger/test.conllu]
      ner: [germeval/NER-de-train.tsv, germeval/NER-de-dev.tsv, germeval/NER-de-test.tsv]

max_words: 59
vocab_size: 40000
arch: interleave_rnn
# The single-task baseline gets the same restarts and early stopping as the others.
schedule: default

train:
  optimizer: adam
  lr: 0.001
  dropout: 0.1
  clip-norm: 5
  max-tokens: 512
  adam-restarts: 2
  restart-patience: 3
  no-epoch-checkpoints: true
  # As in the paper, the label decoders get no extra input about the current word.
  word-input: none

systems:
  single-task:
  pos-encoder: {aux: [xmsd], sharing: encoder}
  pos-encoder-adapted: {aux: [xmsd], sharing: encoder, schedule: adapted}
  pos-attention: {aux: [xmsd], sharing: attention}
  pos-attention-adapted: {aux: [xmsd], sharing: attention, schedule: adapted}
  ner-encoder: {aux: [ner], sharing: encoder}
  ner-encoder-adapted: {aux: [ner], sharing: encoder, schedule: adapted}
  ner-attention: {aux: [ner], sharing: attention}
  ner-attention-adapted: {aux: [ner], sharing: attention, schedule: adapted}
  both-encoder: {aux: [xmsd, ner], sharing: encoder}
  both-encoder-adapted: {aux: [xmsd, ner], sharing: encoder, schedule: adapted}
  both-attention: {aux: [xmsd, ner], sharing: attention}
  both-attention-adapted: {aux: [xmsd, ner], sharing: attention, schedule: adapted}
  pos-decoder: {aux: [xmsd], sharing: decoder}
  # The paper's table 3: the tagger alone, and the joint models adapted to tagging.
  pos-only: {aux: [xmsd], translation: false}
  pos-encoder-adapted-to-pos: &to-pos
    aux: [xmsd]
    sharing: encoder
    schedule: adapted
    train: {main-task: xmsd}
  pos-attention-adapted-to-pos: {<<: *to-pos, sharing: attention}
  pos-decoder-adapted-to-pos: {<<: *to-pos, sharing: decoder}
  both-encoder-adapted-to-pos: {<<: *to-pos, aux: [xmsd, ner]}
  both-attention-adapted-to-pos: {<<: *to-pos, aux: [xmsd, ner], sharing: attention}
