# Does a treebank of 500 sentences help to translate into its language? German to Upper Sorbian.
#
#     interleave run examples/studies/sorbian-treebank.yaml --data DATA_DIR --folder work/treebank
#
# DATA_DIR/sorbian is as for sorbian.yaml. DATA_DIR/ud has the first 500 sentences of the test file
# of UD Upper Sorbian UFAL. The study trains a tagger on them, so the tags are model-labelled.
# Only the last system uses the German tags.

title: German to Upper Sorbian, with a small treebank

corpora:
  de-hsb:
    train: [sorbian/train.de.conllu.gz, sorbian/train.hsb.gz]
    valid: &valid [sorbian/valid.de.conllu.gz, sorbian/valid.hsb.gz]
    test:
      valid: *valid
      test: [sorbian/test.de.conllu.gz, sorbian/test.hsb.gz]
    treebank: {hsb: ud/hsb_ufal-first500.conllu.gz}

sizes: [5000]
seeds: [1, 2]
errors: false
average: 1
train: {validate-interval: 4}

systems:
  none:
  dummy: {target_tags: dummy, tag_decoder: factored}
  lemma-msd: &lemma {target_tags: lemma-msd, tag_decoder: factored}
  both-sides: {<<: *lemma, source_tags: msd, tag_encoder: factored}
