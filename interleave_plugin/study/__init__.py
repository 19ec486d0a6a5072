"""Studies: a grid of systems, planned as a job graph from one YAML file."""
