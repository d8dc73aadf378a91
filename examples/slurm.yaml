# medshift run lococv --data PATH --slurm examples/slurm.yaml
# Only `time` is required. docs/slurm.md explains every key.

# Each run. It gets as many GPUs as trainer.devices says: one, unless you set it.
partition: gpu
time: "24:00:00"
cpus: 8             # for each GPU
memory: 48G         # for each node
runs_at_once: 8
max_timeouts: 3     # how often a job that reaches its time limit is requeued
# gpu_type: a100
# account: my-lab
# qos: normal
# constraint: avx512
# setup:            # shell lines, before each job's command
#   - module load cuda
# sbatch:           # any further option, by its long name
#   mail-type: FAIL

# These two jobs have no GPU. They take over the settings above, except for those given here.
cache:
  partition: cpu
  time: "6:00:00"
  cpus: 16
  memory: 64G
report:
  partition: cpu
  time: "0:30:00"
  cpus: 2
  memory: 8G
