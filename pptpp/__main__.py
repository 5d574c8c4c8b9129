"""`python -m pptpp` is the command line."""

import sys

from pptpp.cli import main

if __name__ == "__main__":
    sys.exit(main())
