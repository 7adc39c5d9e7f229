# @package _global_
experiment:
  name: capture
  code: probes.experiments.capture.run
  n: 2  # used where n is not given
depths: null
n: null
modes: null
traces: null
capture:
  sites: [resid_post, pattern]
  layers: null
  positions: problem
  dtype: float32  # or float16
  max_gb: 20
