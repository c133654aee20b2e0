data:
  train: train.extxyz
  valid_fraction: 0.2
model:
  cutoff: 4.0
  family: equivariant
  fitting_dims:
  - 5
  layers: 2
  node_degree: 1
  node_dim: 5
  precision: float64
  radial_size: 6
output: run
training:
  batch_size: 2
  device: cpu
  report: false
  steps: 6
  validations: 2
