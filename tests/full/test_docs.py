"""Runs the manual's shell commands, each page's in a folder of its own, and follows its links."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file, save_file

ROOT = Path(__file__).resolve().parents[2]
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").rglob("*.md"))]

#: The starts of commands that cannot run here, or that other tests run.
LEFT_OUT = {
    "scripts/test": "it runs this",
    "scripts/lint": ".ci/run runs it",
    "cmake --preset": "it would configure the build that is under test",
    "cmake --build --preset": "scripts/test has built it",
    "ctest --preset": "scripts/test runs the same tests",
    "scripts/benchmark": "it takes ten minutes, and wants an idle machine",
    "sudo apt-get": "test_install builds with these packages",
    "pip install": "test_install",
    "scripts/wheel": "test_install",
    "micromamba": "test_release",
    "cmake -S . -B build-conda": "test_release",
    "cmake --install build-conda": "test_release",
    "scripts/gpu-bundle": "test_bundle",
    "gpu-bundle/validate": "test_bundle, with a mock for the GPU",
    "compute-sanitizer": "it needs a GPU",
}
#: Commands on a user's own project. The guides and incidents run their like; here they are parsed.
SKETCHES = (
    "ulpgate bisect --good",
    "ulpgate bisect --values",
    "ulpgate bisect --repo",
    "ulpgate history ack",
)


def commands_of(page):
    for block in re.findall(r"```sh\n(.*?)```", page.read_text(), re.DOTALL):
        yield from (line.strip() for line in block.replace("\\\n", "").strip().splitlines())


def add_outputs(folder):
    for path in (folder / "cases").iterdir():
        with path.open("rb") as file:
            header = json.loads(file.read(int.from_bytes(file.read(8), "little")))
        metadata, tensors = header["__metadata__"], load_file(path)
        attributes = {
            "is_causal": json.loads(metadata["causal"]),
            "scale": float(metadata["scale"]),
        }
        wide = [tensors[name].double() for name in "qkv"]
        out = torch.nn.functional.scaled_dot_product_attention(*wide, **attributes)
        save_file({**tensors, "out": out.bfloat16()}, path, metadata)


def finish_wrapper(folder):
    shutil.copy(ROOT / "examples/my_norm.cu", folder / "check_rms_norm.cu")


#: What the reader is told to do between two commands.
BY_HAND = {"# Run your kernel on each file": add_outputs, "# In that file, put": finish_wrapper}


def furnish(folder):
    """The files that the pages suppose a reader to have."""
    for name in ("build", "examples", "scripts"):
        (folder / name).symlink_to(ROOT / name)
    for name in ("my.cu", "src/norm.cu"):
        (folder / name).parent.mkdir(exist_ok=True)
        shutil.copy(ROOT / "examples/my_norm.cu", folder / name)
    inputs = {"x": torch.randn(8, 256).bfloat16(), "weight": torch.randn(256).bfloat16()}
    save_file(inputs, folder / "norm.safetensors")
    for name in ("before.pt", "after.pt", "dumps/before/0.pt", "dumps/after/0.pt"):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        torch.save(inputs, folder / name)
    steps = "".join(
        f"step {step} loss {2 + 1 / step:.5f} time 10 ms memory 2GB\n" for step in range(1, 100)
    )
    for name in ("train.log", "before.log", "after.log"):
        (folder / name).write_text(steps)
    config = {"model_type": "llama", "hidden_size": 128, "num_attention_heads": 8}
    config |= {"intermediate_size": 256, "vocab_size": 512, "max_position_embeddings": 64}
    (folder / "path/to").mkdir(parents=True)
    (folder / "path/to/config.json").write_text(json.dumps(config | {"hidden_act": "silu"}))


#: What makes the reports that a page starts from. Its ulpgate.yaml keeps the commands short.
PROJECT = (
    "git init -q && git -c user.name=A -c user.email=a@example.invalid commit -q --allow-empty -m A"
)
SMALL = "printf 'kernels: [my.cu]\\n' >ulpgate.yaml"
BEFORE = {
    "ci-owner.md": PROJECT,
    "goldens.md": f"{SMALL} && ulpgate bench --json >before.json",
    "ci.md": SMALL,
    "nightly.md": f"{PROJECT} && {SMALL} && ulpgate golden record"
    " && ulpgate check --json >check.json"
    " && ulpgate golden verify --json >golden.json && ulpgate bench --json >bench.json",
}


@pytest.fixture
def shell(tmp_path):
    nvcc = (ROOT / "build/lib/ulpgate/cuda/nvcc").readlink()
    folders = [ROOT / "build/bin", Path(sys.executable).parent, nvcc.parent, os.environ["PATH"]]
    environment = os.environ | {"PATH": ":".join(map(str, folders))}
    furnish(tmp_path)

    def run(command, status=0):
        command = command.replace('"$HOME/', f'"{tmp_path}/')
        finished = subprocess.run(
            ["bash", "-c", command], cwd=tmp_path, env=environment, capture_output=True, text=True
        )
        assert finished.returncode == status, f"{command}\n{finished.stdout}{finished.stderr}"
        return finished.stdout

    return run


@pytest.mark.parametrize("page", [p for p in PAGES if any(commands_of(p))], ids=lambda p: p.name)
def test_its_commands_run(page, shell, tmp_path):
    shell(BEFORE.get(page.name, "true"))
    for command in commands_of(page):
        if command.startswith("#"):
            next(do for start, do in BY_HAND.items() if command.startswith(start))(tmp_path)
        elif command.startswith(SKETCHES):
            assert "Example" in shell(f"{command} --help")
        elif not command.startswith(tuple(LEFT_OUT)):
            stated = re.search(r"# exits (\d)", command)
            shell(command, int(stated[1]) if stated else 0)


def console_of(page):
    """A page's sample command, and the lines of its output that it shows."""
    return re.search(r"```console\n\$ (.*?)```", page.read_text(), re.DOTALL)[1].splitlines()


def test_the_readmes_output_is_real(shell):
    command, *lines = console_of(ROOT / "README.md")
    printed = shell(f"{command} --device sim", 1).splitlines()
    assert [line for line in printed if line in lines] == lines


def test_the_budgets_worked_example_is_real(shell, tmp_path):
    page = ROOT / "docs/budget.md"
    script = re.search(r"```python\n(.*?)```", page.read_text(), re.DOTALL)[1]
    (tmp_path / "example.py").write_text(script)
    shell("python example.py")
    command, *lines = console_of(page)
    assert [line for line in shell(command, 1).splitlines() if line in lines] == lines


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_its_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)
    for target, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", prose):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]
