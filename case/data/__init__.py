"""Questions from benchmarks and from users' tables."""
