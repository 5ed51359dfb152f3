"""Faithfulness by intervention."""
