"""IR as text: printing, parsing, literals and the format of weights."""
