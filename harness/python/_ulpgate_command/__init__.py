"""The `ulpgate` command of a wheel. It is apart from the package, which takes long to import."""

import os
import signal
import sys
from pathlib import Path


def main() -> None:
    # Python ignores these two, and the program and its children would inherit that.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
    os.execv(Path(__file__).parents[1] / "ulpgate/bin/ulpgate", sys.argv)
