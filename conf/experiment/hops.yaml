# @package _global_
experiment:
  name: hops
  code: probes.analysis.hops.ANALYSIS
  n: 60  # used where n is not given
depths: [1, 2, 3]
n: null
modes: null
hops:
  causal_n: 12
  layers: 12
  rescue_n: 60
