"""`why`: which events, attributes and silence move an answer.

`changes` lists what can be taken from each history, and makes the changed ones. They are answered
as more cases of one batch (`engines.comparing`), and `likelihood` finds those that the model can
hardly believe.
"""

from pptpp.api.why.explaining import why

__all__ = ["why"]
