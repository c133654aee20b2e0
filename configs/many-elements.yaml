# Many elements and uneven sizes. Put your own files here.
data:
  train: materials/*.extxyz
model:
  preset: large
training:
  minutes: 60
output: runs/many-elements
