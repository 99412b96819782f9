"""The on-disk cache of compiled models."""
