"""Compiles a matrix product with Triton, and runs its PTX on the simulator.

    python triton_matmul.py RUNTIME ARCH DTYPE

The inputs are small integers, so the right answer is exact.
"""

import ctypes
import os
import struct
import sys

import torch
import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

TILE = 64


@triton.jit
def matmul(a, b, c, m, n, k, tile: tl.constexpr):
    rows = tl.program_id(0) * tile + tl.arange(0, tile)[:, None]
    cols = tl.program_id(1) * tile + tl.arange(0, tile)[None, :]
    total = tl.zeros((tile, tile), tl.float32)
    for start in range(0, k, 32):
        terms = start + tl.arange(0, 32)
        left = tl.load(a + rows * k + terms[None, :], (rows < m) & (terms[None, :] < k), 0.0)
        right = tl.load(b + terms[:, None] * n + cols, (cols < n) & (terms[:, None] < k), 0.0)
        total = tl.dot(left, right, total)
    tl.store(c + rows * n + cols, total, (rows < m) & (cols < n))


class Dim3(ctypes.Structure):
    _fields_ = [(axis, ctypes.c_uint) for axis in "xyz"]


def compile_matmul(arch, dtype):
    types = {"a": f"*{dtype}", "b": f"*{dtype}", "c": "*fp32", "m": "i32", "n": "i32", "k": "i32"}
    aligned = {(i,): [["tt.divisibility", 16]] for i in range(6)}
    source = ASTSource(matmul, types | {"tile": "constexpr"}, {"tile": TILE}, aligned)
    return triton.compile(source, target=GPUTarget("cuda", arch, 32))


def fatbin_of(ptx, arch):
    text = ptx.encode()
    entry = struct.pack("<HHIQ12xI32x", 1, 0, 64, len(text), arch) + text
    return ctypes.create_string_buffer(struct.pack("<IHHQ", 0xBA55ED50, 1, 16, len(entry)) + entry)


def main():
    arch, dtype = int(sys.argv[2]), sys.argv[3]
    os.environ["ULPGATE_SIM_ARCH"] = f"sm_{arch}"
    runtime = ctypes.CDLL(sys.argv[1])
    runtime.ulpgate_sim_finding.restype = ctypes.c_char_p

    def call(name, *arguments):
        assert getattr(runtime, name)(*arguments) == 0, runtime.ulpgate_sim_finding()

    def upload(tensor):
        pointer, size = ctypes.c_void_p(), ctypes.c_size_t(tensor.nbytes)
        call("cudaMalloc", ctypes.byref(pointer), size)
        call("cudaMemcpy", pointer, ctypes.c_void_p(tensor.data_ptr()), size, 1)
        return pointer

    # Triton would use wgmma from sm_90 on, so those archs run its code for sm_89.
    kernel = compile_matmul(min(arch, 89), dtype)
    assert all(word in kernel.asm["ptx"] for word in ("ldmatrix", "mma.sync", "cp.async"))
    fatbin = fatbin_of(kernel.asm["ptx"], min(arch, 89))
    wrapper = ctypes.create_string_buffer(
        struct.pack("<IIQ", 0x466243B1, 1, ctypes.addressof(fatbin))
    )
    register = getattr(runtime, "__cudaRegisterFatBinary")
    register.restype = ctypes.c_void_p
    handle = ctypes.c_void_p(register(wrapper))
    getattr(runtime, "__cudaRegisterFunction")(handle, wrapper, None, b"matmul", -1, *[None] * 5)

    m, n, k = 144, 160, 208
    element = {"fp16": torch.float16, "bf16": torch.bfloat16, "fp32": torch.float32}[dtype]
    torch.manual_seed(0)
    a, b, c = torch.randint(-9, 9, (m, k)), torch.randint(-9, 9, (k, n)), torch.zeros(m, n)
    pointers = [upload(a.to(element)), upload(b.to(element)), upload(c)]
    values = [*pointers, *map(ctypes.c_int, (m, n, k)), ctypes.c_void_p(), ctypes.c_void_p()]
    arguments = (ctypes.c_void_p * len(values))(*map(ctypes.addressof, values))
    grid = Dim3(triton.cdiv(m, TILE), triton.cdiv(n, TILE), 1)
    block = Dim3(32 * kernel.metadata.num_warps, 1, 1)
    shared = ctypes.c_size_t(kernel.metadata.shared)
    call("cudaLaunchKernel", wrapper, grid, block, arguments, shared, None)
    call("cudaMemcpy", ctypes.c_void_p(c.data_ptr()), pointers[2], ctypes.c_size_t(c.nbytes), 2)
    print(f"{int((c != a @ b).sum())} of {c.numel()} elements differ")


if __name__ == "__main__":
    main()
