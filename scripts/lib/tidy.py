"""Runs clang-tidy on every source file, and skips those that have passed as they now are.

    python tidy.py BUILD_FOLDER CACHE_FOLDER FILE...

A pass is remembered under a hash of the flags, the configuration and the text of every file that
the source includes. The checkout's own path is left out, so clones share the cache.
"""

import hashlib
import json
import os
import re
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
TIDY = "clang-tidy-22"
CLANG = "clang++-22"
# GoogleTest's macros take the path-sensitive analyser minutes, and hide nothing from the others.
TEST_CHECKS = "-clang-analyzer-*"
# Fragments and tiles are C arrays, because std::array's members are not device functions.
# Indices within a tile are 32 bits wide on purpose, kernels register themselves before main, and
# clang-tidy cannot see into inline assembly. A kernel's policy, being a template argument,
# overrides a method by hiding it.
CUDA_CHECKS = (
    "-modernize-avoid-c-arrays,-modernize-loop-convert,-modernize-use-ranges,"
    "-bugprone-implicit-widening-of-multiplication-result,-misc-const-correctness,"
    "-bugprone-branch-clone,-bugprone-throwing-static-initialization,"
    "-bugprone-derived-method-shadowing-base-method"
)


def host_flags(build: Path) -> dict[Path, list[str]]:
    """What each file is compiled with, less what names the compiler, the input and the output."""
    flags = {}
    for entry in json.loads((build / "compile_commands.json").read_text()):
        words = shlex.split(entry["command"])
        compiled = Path(entry["file"])
        # A folder is built as one file. Each source is linted alone, which shows that it can be.
        is_unity = compiled.parent.name == "Unity"
        for source in (
            re.findall(r'#include "(.*)"', compiled.read_text()) if is_unity else [compiled]
        ):
            flags[Path(source)] = [w for w in words[1 : words.index("-o")] if w != "-Wno-restrict"]
    return flags


def cuda_flags(build: Path) -> list[str]:
    """Clang parses the host and the device functions in one pass, as nvcc's front end does."""
    found = re.search(r"CUDA_INCLUDE_DIR:PATH=(.*)", (build / "CMakeCache.txt").read_text())
    if found is None:
        sys.exit(f"{build} is not configured")
    toolkit = Path(found[1])
    # Clang's wrapper asks for headers that CUDA 13 has dropped, or that come with cuRAND.
    stubs = build / "clang-cuda-stubs"
    stubs.mkdir(exist_ok=True)
    for name in ("texture_fetch_functions.h", "curand_mtgp32_kernel.h"):
        (stubs / name).touch()
    return [
        *("-x", "cuda", "-std=c++20", "--cuda-host-only", "-nocudalib", "-nocudainc"),
        *("-Wno-unknown-cuda-version", f"--cuda-path={toolkit.parent}"),
        *("-isystem", str(stubs), "-isystem", str(toolkit), "-isystem", str(toolkit / "cccl")),
        *("-include", "__clang_cuda_runtime_wrapper.h", "-D__CLANG_CUDA_TEXTURE_INTRINSICS_H__"),
        f"-I{ROOT}/kernels_under_test/include",
    ]


@cache
def digest_of(path: str) -> str:
    return hashlib.sha256(Path(path).read_bytes()).hexdigest()


def key_for(source: Path, flags: list[str], checks: str, version: str) -> str:
    rule = subprocess.run(
        [CLANG, *flags, "-M", source], capture_output=True, text=True, check=False
    )
    included = shlex.split(rule.stdout.replace("\\\n", " "))[1:]
    parts = [
        version,
        checks,
        *flags,
        *map(digest_of, [str(ROOT / ".clang-tidy"), str(source), *included]),
    ]
    return hashlib.sha256("\n".join(parts).replace(str(ROOT), "").encode()).hexdigest()


def check(source: Path, flags: list[str], passes: Path, version: str) -> bool:
    checks = ",".join(
        [TEST_CHECKS] * source.stem.endswith("_test") + [CUDA_CHECKS] * (source.suffix == ".cu")
    )
    mark = passes / key_for(source, flags, checks, version)
    if mark.exists():
        return True
    command = [TIDY, "--quiet", f"--checks={checks}", str(source), "--", *flags]
    finished = subprocess.run(command, capture_output=True, text=True, check=False)
    if finished.returncode != 0:
        print(finished.stdout or finished.stderr, flush=True)
        return False
    mark.touch()
    return True


def main() -> int:
    build, passes, *sources = (Path(word).resolve() for word in sys.argv[1:])
    passes.mkdir(parents=True, exist_ok=True)
    version = subprocess.check_output([TIDY, "--version"], text=True).split("Optimized")[0]
    flags = host_flags(build) | {s: cuda_flags(build) for s in sources if s.suffix == ".cu"}
    for source in sources:
        if source not in flags:
            sys.exit(f"no target builds {source}")
        if source.suffix == ".cu" and source.is_relative_to(ROOT / "reference"):
            flags[source].append(f"-I{ROOT}")
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        results = list(pool.map(lambda s: check(s, flags[s], passes, version), sources))
    print(f"clang-tidy: {sum(results)} of {len(results)} files are clean")
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
