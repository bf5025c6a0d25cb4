import subprocess
import sys


def test_the_example_names_the_slowdown_and_the_inverted_mask(root, tmp_path, ulpgate):
    subprocess.run([sys.executable, root / "examples/make_history.py", tmp_path / "r"], check=True)
    commands = ["--build", "python3 -m compileall -q .", "--run", "python3 train.py"]
    found = ulpgate("bisect", "--repo", "r", "--good", "v1.1", "--bad", "v1.2", *commands)
    assert [(each["metric"], each["subject"]) for each in found["culprits"]] == [
        ("loss", "Simplify the mask"),
        ("time", "List the back ends by generality"),
    ]
    assert {"before": "attention backend: fused", "after": "attention backend: math"} in (
        found["culprits"][1]["changes"]
    )
    assert "did not build" in [row["skipped"] for row in found["measurements"]]
