"""The fast engine: whatever sequences have in common is computed once."""
