data:
  train: train.extxyz
  valid_fraction: 0.2
model:
  angle_cutoff: 3.0
  angle_dim: 5
  angle_size: 4
  axis_dim: 3
  cutoff: 4.0
  edge_dim: 7
  fitting_dims:
  - 5
  layers: 2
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
