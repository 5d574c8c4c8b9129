"""A query's value on recorded cases, straight from the definitions and with no automaton."""

from pptpp.query.recorded.cases import Cases
from pptpp.query.recorded.judging import Observed, decision_times, observe_cases

__all__ = ["Cases", "Observed", "decision_times", "observe_cases"]
