"""These modules define what Tailrace saves in order to resume: reader state, store metadata and checkpoints."""
