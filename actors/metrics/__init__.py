"""`--metrics` serves HTTP from the supervisor's process. Every metric is derived from `status`."""
