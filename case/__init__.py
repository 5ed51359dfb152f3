"""CASE: make an answer depend on its chain of thought, and measure whether it does."""

from case.records import YES_NO, CaseError, Question
lazy from case.evaluation.asking import Answer, Model

__all__ = ["YES_NO", "Answer", "CaseError", "Model", "Question"]
