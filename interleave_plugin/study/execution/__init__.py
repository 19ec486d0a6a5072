"""Job scheduling and execution, locally or on SLURM."""
