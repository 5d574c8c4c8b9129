"""Totals over the cases of a log, as whole distributions.

`census` and `arriving` say which cases count, `periods` splits a window, `drawing` runs the joint
draws, and `asking` turns those into answers.
"""
