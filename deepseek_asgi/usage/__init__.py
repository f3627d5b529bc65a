"""What each request used: one record, for the hook, the log and the metrics."""
