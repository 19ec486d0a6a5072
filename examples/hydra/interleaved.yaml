# @package _group_
# fairseq-hydra-train --config-dir examples/hydra --config-name interleaved \
#     common.user_dir="$(interleave user-dir)" task.data="$PWD/bin" checkpoint.save_dir="$PWD/model"
common:
  user_dir: ???
task:
  _name: interleaved_translation
  data: ???
model:
  _name: interleave_transformer_tiny
  dropout: 0.15
criterion:
  _name: interleaved_cross_entropy
  label_smoothing: 0.1
dataset:
  max_tokens: 3584
optimization:
  lr: [0.003]
  max_epoch: 15
optimizer:
  _name: adam
  adam_betas: (0.9, 0.98)
lr_scheduler:
  _name: inverse_sqrt
  warmup_updates: 600
