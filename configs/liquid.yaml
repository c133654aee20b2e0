# A liquid for constant-pressure runs. Train on several densities, with stress.
data:
  train: data/water/train.extxyz
training:
  minutes: 5
  stress_weight: 3 # setting it makes missing stress an error
output: runs/liquid
