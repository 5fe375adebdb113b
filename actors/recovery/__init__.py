"""`--recover` rebuilds a lost or stale state from the destinations' checkpoints, before the store opens."""
