defaults:
  - _self_
  - model: smollm2-360m
  - task: arithmetic
  - experiment: study
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

out: null  # by default a folder under outputs/, named for the settings
plan: false  # true stops after the pilot has printed the plan
seed: 0
conditions: null  # edits by name, each compared with the unedited model
shard: 0
num_shards: 1

model:
  name: ???
  revision: null
  adapter: null
  device: null
  device_map: null
  dtype: null
  trust_remote_code: false
  thought_marks: null
  server: null
  server_quantised: false
  memory_gb: null
  chunk: null

asking:
  examples: 4
  chat: null
  system: null
  template_args: {}
  max_tokens: null
  temperature: null
  top_p: 1.0
  top_k: null
  samples: 1
  templates: null
  options: {}

# Hydra writes nothing in a run's folder: it would do so before we could refuse the folder.
hydra:
  output_subdir: null
  run:
    dir: .
  sweep:
    dir: outputs/sweep
    subdir: .
  job:
    name: probes
    chdir: false
