# What `make demo` runs: liquid water with stress, for two minutes.
data:
  train: data/water/train.extxyz
training:
  minutes: 2
output: runs/demo
