"""The records of runs and attempts, and the observers that take them: log, metrics and hook."""
