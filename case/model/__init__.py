"""Running a model over a token tree."""
