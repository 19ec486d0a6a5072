# Does back-translation help a model of 5,000 pairs? German to Upper Sorbian.
#
#     interleave run examples/studies/sorbian-monolingual.yaml --data DATA_DIR --folder work/monolingual
#
# DATA_DIR/sorbian is as for sorbian.yaml. The monolingual text is the target side of the 5,000
# pairs that are not sampled: the study drops the sampled ones from the file.

title: German to Upper Sorbian, with back-translation

corpora:
  de-hsb:
    train: [sorbian/train.de.gz, sorbian/train.hsb.gz]
    valid: &valid [sorbian/valid.de.gz, sorbian/valid.hsb.gz]
    test:
      valid: *valid
      test: [sorbian/test.de.gz, sorbian/test.hsb.gz]
    monolingual: sorbian/train.hsb.gz

sizes: [5000]
seeds: [2]
errors: false
average: 1
train: {validate-interval: 4, keep-last-epochs: 1}
reverse_model: {train: {max-epoch: 32}}

systems:
  none:
  # Twice the pairs for half the epochs: about as many updates as the baseline.
  back-translated: {back_translation: true, train: {max-epoch: 32}}
