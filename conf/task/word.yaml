code: probes.tasks.stories.Word
language: en
low: 2
high: 60
operators: +-*/
max_operand: 9
distractors: ${oc.select:experiment.distractors,0}
