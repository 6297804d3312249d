"""Find people at high risk of cancer from their coded health records."""

from catchfm.api import Run, compare, load, run
from catchfm.errors import UserError

__all__ = ["Run", "UserError", "compare", "load", "run"]
__version__ = "0.2.0"
