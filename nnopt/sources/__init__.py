"""What a model may be given as, and snapshots of it. `kinds` has the table of them."""
