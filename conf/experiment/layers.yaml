# @package _global_
experiment:
  name: layers
  code: probes.analysis.layers.ANALYSIS
  n: 24  # the fewest that the plan takes
depths: null
n: null
modes: null
traces: null
layers:
  confirm_n: null
  leaders: null
  causal_n: 12
  window: 3
  reference: null
  reach: null
  controls: true
  windows: null
