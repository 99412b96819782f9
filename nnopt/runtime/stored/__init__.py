"""Compiled models as files: the format that built files and the cache share."""
