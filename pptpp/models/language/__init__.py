"""A Hugging Face causal language model as a model of marks without time."""

from pptpp.models.language.model import LanguageModel

__all__ = ["LanguageModel"]
