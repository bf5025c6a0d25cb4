"""Posts a Markdown file on this pull or merge request, in place of its earlier comment.

python3 comment.py FILE     with the token in COMMENT_TOKEN

The file's first line marks the comment. A fork's token may not write, which is no failure.
"""

import itertools
import json
import os
import sys
import urllib.error
import urllib.request
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any


@dataclass
class Thread:
    comments: str  # the address of the list
    comment: str  # and of one comment, but for its id
    edit_method: str


def find_thread() -> Thread | None:
    variables = os.environ
    if number := variables.get("CI_MERGE_REQUEST_IID"):
        project = (
            f"{variables['CI_API_V4_URL']}/projects/{variables['CI_MERGE_REQUEST_PROJECT_ID']}"
        )
        notes = f"{project}/merge_requests/{number}/notes"
        return Thread(notes, notes, "PUT")
    if variables.get("GITHUB_EVENT_NAME") == "pull_request":
        number = json.loads(Path(variables["GITHUB_EVENT_PATH"]).read_bytes())["number"]
        issues = f"{variables['GITHUB_API_URL']}/repos/{variables['GITHUB_REPOSITORY']}/issues"
        return Thread(f"{issues}/{number}/comments", f"{issues}/comments", "PATCH")
    return None


def call(method: str, address: str, body: str | None = None) -> Any:
    data = None if body is None else json.dumps({"body": body}).encode()
    request = urllib.request.Request(
        address, data, {"Content-Type": "application/json"}, method=method
    )
    request.add_unredirected_header("Authorization", "Bearer " + os.environ["COMMENT_TOKEN"])
    with urllib.request.urlopen(request, timeout=60) as response:
        return json.load(response)


def comments_in(thread: Thread) -> Iterator[dict[str, Any]]:
    for page in itertools.count(1):
        found = call("GET", f"{thread.comments}?per_page=100&page={page}")
        yield from found
        if len(found) < 100:
            return


def main() -> None:
    text = Path(sys.argv[1]).read_text(encoding="utf-8")
    thread = find_thread()
    if thread is None or not os.environ.get("COMMENT_TOKEN"):
        print("No comment is posted: this is no pull request, or COMMENT_TOKEN is not set.")
        return
    mark = text.partition("\n")[0]
    try:
        own = next((each for each in comments_in(thread) if each["body"].startswith(mark)), None)
        if own is None:
            call("POST", thread.comments, text)
        else:
            call(thread.edit_method, f"{thread.comment}/{own['id']}", text)
    except urllib.error.HTTPError as error:
        if error.code != 403:
            raise
        print("No comment is posted: the token may not write. The job's summary has the text.")


if __name__ == "__main__":
    main()
