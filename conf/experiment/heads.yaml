# @package _global_
experiment:
  name: heads
  code: probes.analysis.heads.ANALYSIS
  n: 12  # used where n is not given
  distractors: 1  # interleaved chains, so that the number needed is not always the latest
depths: null
n: null
modes: null
traces: null
heads:
  top: 8
  causal_n: null  # sized by a pilot
  controls: true
