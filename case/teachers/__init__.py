"""Chains, counterfactuals and hints for a set of questions."""
