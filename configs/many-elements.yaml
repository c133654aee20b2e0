# Many elements and uneven sizes. Put your own files here.
data:
  train: materials/*.extxyz
model:
  preset: large
training:
  minutes: 60
  batch_atoms: 256 # so that a step sees several compositions
output: runs/many-elements
