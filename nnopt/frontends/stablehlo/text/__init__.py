"""From the text of a StableHLO module to one flat list of ops, in which both of its forms look alike."""
