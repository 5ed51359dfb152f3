"""CASE: make an answer depend on its chain of thought, and measure whether it does."""

from typing import TYPE_CHECKING, Any

from case.records import YES_NO, CaseError, Question

if TYPE_CHECKING:
    from case.asking import Answer, Model

__all__ = ["YES_NO", "Answer", "CaseError", "Model", "Question"]


def __getattr__(name: str) -> Any:
    """torch is imported only once a model is wanted."""
    if name not in __all__:
        raise AttributeError(name)
    from case import asking

    return getattr(asking, name)
