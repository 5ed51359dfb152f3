"""CASE: make an answer depend on its chain of thought, and measure whether it does."""
