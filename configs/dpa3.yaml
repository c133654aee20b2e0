# DeePMD-kit's published DPA3-L6 architecture, exactly, so that it can be exported.
# For minidp's own DPA3, which learns much faster, keep only `family: dpa3` under `model`,
# and leave the learning rate out.
data:
  train: data/water/train.extxyz
model:
  family: dpa3
  layers: 6
  node_dim: 128
  edge_dim: 64
  angle_dim: 32
  axis_dim: 4
  activation: silut:10.0
  cutoff: 6.0
  switch_start: 5.3
  angle_cutoff: 4.0
  angle_switch_start: 3.5
  switch: exponential
  radial_basis: distance
  pair_embedding: false
  angle_basis: cosine
  direction: inverse
  max_edges: 1200
  max_angle_edges: 300
  edge_norm: 120
  angle_norm: 30
  residual_init: 0.1
  fitting_dims: [240, 240, 240]
  fitting_activation: silut:10.0
  fitting_gates: true
  energy_scale: 1.0
  repulsion: false
training:
  minutes: 60
  learning_rate: 2e-3
output: runs/dpa3
