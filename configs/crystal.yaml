# A crystal from VASP jobs: strained cells, defects and MD. Put your own folders here.
data:
  train:
    - vasp/md # every vasprun.xml or OUTCAR under it
    - { path: vasp/strained, weight: 3 } # few frames, but the elastic constants rest on them
training:
  minutes: 5
  stress_weight: 3
output: runs/crystal
