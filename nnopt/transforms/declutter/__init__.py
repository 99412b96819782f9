"""The portable rules, which are good for any machine."""
