"""CASE beside its peers."""
