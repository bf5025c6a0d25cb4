"""`python -m ulpgate replay FILE`: judges a failure that `reference=` has saved."""

import argparse
import json
import sys

from ulpgate._core import SetupError
from ulpgate._report import Report

STATUSES = {"pass": 0, "fail": 1, "inconclusive": 3}


def main() -> int:
    parser = argparse.ArgumentParser("python -m ulpgate")
    replay = parser.add_subparsers(required=True, metavar="replay").add_parser(
        "replay",
        help="judge a failure that reference= has saved",
        epilog="Example: python -m ulpgate replay ulpgate-failures/gelu.bf16.cpu-x86_64.given.pt",
    )
    replay.add_argument("file")
    replay.add_argument("--allow", metavar="POINT,...", default="", help="let it round here too")
    replay.add_argument("--json", action="store_true", help="print one JSON object")
    arguments = parser.parse_args()
    try:
        from ulpgate._reference.saved import judge_again

        results = judge_again(arguments.file, list(filter(None, arguments.allow.split(","))))
        report = Report(results.json(), results.text())
    except (SetupError, ModuleNotFoundError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    print(json.dumps(report.json) if arguments.json else report.text.rstrip())
    return STATUSES[report.verdict]


if __name__ == "__main__":
    sys.exit(main())
