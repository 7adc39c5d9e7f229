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
  controls: null  # on, but for a model of over a billion parameters on a CPU
  windows: null
  smaller: null  # on, unless controls is false
  tolerance: 0.05  # the loss of accuracy to bear
  bits: 4.5
  text: null
  export: null
