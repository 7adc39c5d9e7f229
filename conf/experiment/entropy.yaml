# @package _global_
experiment:
  name: entropy
  code: probes.analysis.entropy.ANALYSIS
  n: 16  # the fewest that the plan takes
depths: null
n: null
modes: null
traces: null
entropy:
  unit: line
  controls: true
  settle: null
  forced_n: null
