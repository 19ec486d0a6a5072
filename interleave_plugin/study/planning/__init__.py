"""The job graph of a study."""
