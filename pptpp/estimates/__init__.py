"""From the weighted outcomes of paths to an `Answer` or a `Distribution`, with error bars.

>>> plus_minus(0.123456, 0.0021)
'0.1235 ± 0.0021'
"""

from pptpp.estimates.answer import Answer, plus_minus
from pptpp.estimates.distribution import Distribution

__all__ = ["Answer", "Distribution", "plus_minus"]
