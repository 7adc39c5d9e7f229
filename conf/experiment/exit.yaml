# @package _global_
experiment:
  name: exit
  code: probes.analysis.exit.ANALYSIS
  n: 400  # used where n is not given. Half of them are held out, which tells a gain of 5 points from none
depths: null
n: null
modes: null
traces: null
exit:
  tolerance: 0.02  # the loss of accuracy to bear
  every: null  # the fewest tokens between checks. By default, from the length of the thoughts
