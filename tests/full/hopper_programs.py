"""Builds a CUDA program, and runs it on the simulator as sm_90."""

import subprocess


def build(root, source, target, program, *more):
    cuda = root / "build/lib/ulpgate/cuda"
    (runtime,) = cuda.glob("libcudart.so.*")
    flags = ["-std=c++17", f"-gencode=arch=compute_{target}", "-cudart=none", f"-L{cuda}"]
    nvcc = (cuda / "nvcc").resolve()
    subprocess.run([nvcc, *flags, *more, source, f"-l:{runtime.name}", "-o", program], check=True)
    return program


def simulated(root, *command, options=()):
    command = [root / "build/bin/ulpgate", "simulate", "--arch", "sm_90", *options, "--", *command]
    return subprocess.run(command, capture_output=True, text=True, check=False)
