"""Rewrites from `nn` to `nn`, one file per subject."""
