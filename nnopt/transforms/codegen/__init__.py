"""The rules for one CPU: layout, selection, legalization and fusion."""
