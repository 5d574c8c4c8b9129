"""`critique`: where a model is not true to a log.

`sampling` picks the cases or windows to check, `questions` writes queries from them, and
`api.replicas` draws them again. `significance` sets the two side by side, and `drift` sets early
beside late.
"""

from pptpp.api.critique.report import Critique
from pptpp.api.critique.running import critique, verdict

__all__ = ["Critique", "critique", "verdict"]
