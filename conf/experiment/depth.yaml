# @package _global_
experiment:
  name: depth
  code: probes.analysis.depth.ANALYSIS
  n: 24  # used where n is not given
depths: null
n: null
modes: null
traces: null
depth:
  wordings: 3
  routing: true
  grid: 8
  cell_n: null
  controls: true
