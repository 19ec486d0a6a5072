# What does annotation of the source language add, as tags or as further tasks? German to Upper
# Sorbian, on 5,000 pairs.
#
#     interleave run examples/studies/sorbian-source.yaml --data DATA_DIR --folder work/source
#
# DATA_DIR/sorbian is as for sorbian.yaml, so the source tags are model-labelled. The tasks learn
# gold labels: MSD tags from the test file of UD German GSD (977 sentences), and entities from the
# dev file of GermEval 2014 (2,200). Each corpus's other file validates.
#
# Every system has half the recipe's epochs, which is short of convergence. The adapted schedule
# translates alone in the last ten.

title: Source annotation, German to Upper Sorbian

corpora:
  de-hsb:
    train: [sorbian/train.de.conllu.gz, sorbian/train.hsb.gz]
    valid: &valid [sorbian/valid.de.conllu.gz, sorbian/valid.hsb.gz]
    test: {valid: *valid}
    aux:
      msd: [ud/de_gsd-ud-test.conllu.gz, ud/de_gsd-ud-dev.conllu.gz]
      ner: [germeval2014/NER-de-dev.tsv.gz, germeval2014/NER-de-test.tsv.gz]

sizes: [5000]
errors: false
average: 1
train: {max-epoch: 32, validate-interval: 8, save-interval: 8, keep-last-epochs: 1}

systems:
  none:
  source-pos: {source_tags: pos, tag_encoder: factored}
  source-msd: {source_tags: msd, tag_encoder: factored}
  encoder: {aux: &aux [msd, ner], sharing: encoder}
  encoder-adapted: &adapted
    aux: *aux
    sharing: encoder
    schedule: adapted
    train: {adapt-after: 3762}
  attention: {aux: *aux, sharing: attention}
  decoder: {aux: *aux, sharing: decoder}
  source-msd-encoder: {aux: *aux, sharing: encoder, source_tags: msd, tag_encoder: factored}
