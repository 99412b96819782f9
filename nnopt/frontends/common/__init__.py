"""What all front ends build with. Nothing here knows a format."""
