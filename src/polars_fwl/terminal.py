"""Whether anyone is waiting at the screen."""

import sys


def is_watched() -> bool:
    """True in a terminal or a notebook, and false where the output goes to a log."""
    return "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
