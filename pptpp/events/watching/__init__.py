"""What was watched. An export is a window on a process, and these modules find its edges.

`settling` applies a user's options; `timeline` finds where the export ends, `lapses` which cases
may still be running, and `selection` which began before it or were left out of it.
"""
