"""What a model may be given as, and snapshots of it."""
