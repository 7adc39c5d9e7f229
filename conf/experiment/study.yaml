# @package _global_
experiment:
  name: study
  code: probes.experiments.study.run
  n: 16  # the fewest that the plan takes
depths: null
n: null
modes: null
traces: null
# Each answer's size. The plan chooses those that are not given.
depth:
  cell_n: null
heads:
  causal_n: null
layers:
  confirm_n: null
entropy:
  forced_n: null
