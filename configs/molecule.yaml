# One molecule, or a few: every default applies.
data:
  train: data/ethanol/train.extxyz
training:
  minutes: 5
output: runs/molecule
