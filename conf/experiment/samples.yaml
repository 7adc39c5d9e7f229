# @package _global_
experiment:
  name: samples
  code: probes.analysis.samples.ANALYSIS
  n: 32  # used where n is not given
depths: null
n: null
modes: null
traces: null
