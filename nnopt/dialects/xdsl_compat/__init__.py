"""All that works around xDSL, or adds what it lacks."""
