"""Files that the real libraries wrote are read bit for bit, as their plain safetensors twins."""

import argparse
import collections
import io
import zipfile
from unittest import mock

import h5py
import ml_dtypes
import numpy as np
import pytest
import safetensors.numpy
import safetensors.torch
import torch

NATIVE = ["float64", "float32", "float16", "bool"]
NATIVE += [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
UNNAMED = {"bfloat16": "bf16", "float8_e4m3fn": "e4m3"}  # NumPy writes only their widths
DTYPES = [*NATIVE, *UNNAMED, "float8_e5m2"]

LAYOUTS = {
    "plain": lambda x: x,
    "transposed": lambda x: x.swapaxes(0, 2),
    "permuted": lambda x: x.swapaxes(0, 1),
    "sliced": lambda x: x[1:, ::2, 2:],
    "row": lambda x: x[2, 1],
    "scalar": lambda x: x[1, 2, 3, ...],
    "empty": lambda x: x[:, :0],
}


def sample(name):
    """Finite random bits, which any swap of bytes or elements changes."""
    dtype, rng = np.dtype(name), np.random.default_rng(1)
    if name == "bool":
        return rng.random((3, 4, 5)) < 0.5
    values = np.frombuffer(rng.bytes(60 * dtype.itemsize), dtype).reshape(3, 4, 5).copy()
    with np.errstate(invalid="ignore"):
        values[~np.isfinite(values)] = 1
    return values


def views(array):
    return {name: layout(array) for name, layout in LAYOUTS.items()}


def to_torch(array):
    if isinstance(array, torch.Tensor):
        return array.detach().resolve_neg().clone(memory_format=torch.contiguous_format)
    array = np.array(array, dtype=array.dtype.newbyteorder("="), order="C")
    bits = torch.from_numpy(array.view(f"i{array.itemsize}"))
    return bits.view(getattr(torch, array.dtype.name))


def big_endian(array):
    return array.view(f"u{array.itemsize}").byteswap().view(array.dtype.newbyteorder(">"))


def dtype_option(name):
    return ["--dtype", UNNAMED[name]] if name in UNNAMED else []


@pytest.fixture
def path(tmp_path):
    """Its name does not give its format away."""
    return tmp_path / "dump.bin"


@pytest.fixture
def holds(ulpgate, tmp_path, path):
    """Asserts that the file holds just these tensors, and that one changed element is found."""

    def check(expected, *options):
        twin = {name: to_torch(tensor) for name, tensor in expected.items()}

        def compare():
            safetensors.torch.save_file(twin, tmp_path / "twin.safetensors")
            return ulpgate("compare", "twin.safetensors", path, *options)

        report = compare()
        assert report["verdict"] == "pass", report
        assert sorted(each["elements"] for each in report["tensors"]) == sorted(
            each.numel() for each in twin.values()
        )
        largest = max(twin.values(), key=torch.numel)
        if largest.numel() > 0:
            largest.view(-1).view(torch.uint8)[-largest.element_size()] ^= 1
            report = compare()
            assert report["verdict"] == "fail", report
            assert sum(each["mismatches"] for each in report["tensors"]) == 1

    return check


@pytest.fixture
def refuses(ulpgate, path):
    def check(*words):
        report = ulpgate("compare", path, path)
        assert report["verdict"] == "error", report
        for word in (path.name, *words):
            assert word in report["message"]

    return check


@pytest.fixture
def leaves_unread(ulpgate, path, tmp_path):
    """The member `odd` is named with the reason, and never passes for a plain tensor."""

    def check(word):
        safetensors.numpy.save_file({"odd": np.ones((2, 2), "f4")}, tmp_path / "plain.safetensors")
        report = ulpgate("compare", tmp_path / "plain.safetensors", path, "--ignore", "good")
        assert report["verdict"] != "pass"
        assert word in str(report)

    return check


def save_npy(path, array, version=None):
    with path.open("wb") as file:
        np.lib.format.write_array(file, array, version)


def save_npz(path, arrays, save=np.savez):
    with path.open("wb") as file:
        save(file, **arrays)


def repack(path, change, compression=zipfile.ZIP_STORED):
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile(path, "w", compression) as archive:
        for name, data in members.items():
            archive.writestr(name, change(name, data))


def test_safetensors_from_numpy(path, holds):
    arrays = {name: sample(name) for name in NATIVE}
    safetensors.numpy.save_file(arrays, path)
    holds(arrays)


@pytest.mark.parametrize("name", DTYPES)
def test_npy(path, holds, name):
    for version, array in [
        ((1, 0), sample(name)),
        ((2, 0), sample(name).T),
        ((3, 0), sample(name)[1, 2, 3, ...]),
    ]:
        save_npy(path, array, version)
        holds({"x": array}, *dtype_option(name))


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
@pytest.mark.parametrize("name", DTYPES)
def test_npz(path, holds, name, save):
    arrays = views(sample(name))
    save_npz(path, {**arrays, "big": big_endian(sample(name)).T, "op": "rms_norm"}, save)
    holds({**arrays, "big": sample(name).T}, *dtype_option(name))


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_zip64(path, holds, save):
    arrays = views(sample("float32"))
    with mock.patch.object(zipfile, "ZIP64_LIMIT", 10):
        save_npz(path, arrays, save)
    assert b"PK\x06\x06" in path.read_bytes()
    holds(arrays)


def test_only_e5m2_among_the_types_of_ml_dtypes_is_written_as_a_float():
    types = [each for each in vars(ml_dtypes).values() if isinstance(each, type)]
    scalars = [each for each in types if issubclass(each, np.generic)]
    assert [each for each in scalars if np.dtype(each).kind == "f"] == [ml_dtypes.float8_e5m2]


def test_dtype_option_changes_no_named_dtype(path, holds):
    arrays = {name: sample(name) for name in ("float16", "uint16", "bfloat16")}
    save_npz(path, arrays)
    holds(arrays, "--dtype", "bf16")


@pytest.mark.parametrize(
    ("array", "word"),
    [
        (sample("bfloat16"), "--dtype"),
        (np.ones(2, np.complex64), "complex64"),
        (np.array([{}, 1], object), "objects"),
        (np.zeros(2, [("a]", "f4"), ("b", "i2", (2,))]), "structured"),
    ],
)
def test_numpy_refusals(path, leaves_unread, array, word):
    save_npz(path, {"good": sample("float32"), "odd": array})
    leaves_unread(word)


@pytest.mark.parametrize("is_zip", [True, False])
@pytest.mark.parametrize("name", DTYPES)
def test_torch_views_of_one_storage(path, holds, name, is_zip):
    base = to_torch(sample(name))
    tensors = {**views(base), "expanded": base[1, :, 2:3].expand(2, 4, 3)}
    torch.save(tensors, path, _use_new_zipfile_serialization=is_zip)
    holds(tensors)


@pytest.mark.parametrize("is_zip", [True, False])
@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
def test_torch_checkpoint(path, holds, protocol, is_zip):
    model = torch.nn.Sequential(torch.nn.Linear(3, 2), torch.nn.BatchNorm1d(2))
    x, tagged = torch.rand(2, 3), torch.rand(3)
    tagged.note = "an attribute"
    negated = torch.rand(4, dtype=torch.complex64).conj().imag
    assert negated.is_neg()
    arrays = {name: sample(name).T for name in DTYPES}
    arrays |= {"c": sample("int16"), "big": big_endian(sample("float32")), "one": np.float64(2.5)}
    arrays |= {"empty": np.zeros((0, 2))}
    checkpoint = {
        "model": model.state_dict(),
        "state": collections.defaultdict(list, {0: [x, (torch.nn.Parameter(x.T), "text")]}),
        "tagged": tagged,
        "negated": negated,
        "numpy": arrays,
        "notes": [1e-5, 2**70, None, True, b"raw", {1}, x.dtype, x.shape, x.device],
        "args": argparse.Namespace(lr=0.1),
    }
    torch.save(checkpoint, path, pickle_protocol=protocol, _use_new_zipfile_serialization=is_zip)
    holds(
        {f"model.{name}": tensor for name, tensor in model.state_dict().items()}
        | {f"numpy.{name}": array for name, array in arrays.items()}
        | {"state.0.0": x, "state.0.1.0": x.T, "tagged": tagged, "negated": negated}
    )


def test_torch_bare_tensor_from_a_gpu(path, holds):
    x = torch.rand(3, 4).T
    with mock.patch.object(torch.serialization, "location_tag", return_value="cuda:1"):
        torch.save(x, path)
    assert b"cuda:1" in path.read_bytes()
    holds({"x": x})


@pytest.mark.parametrize("name", ["float64", "bfloat16", "int32", "uint16"])
def test_torch_big_endian(path, holds, name):
    torch.save(views(to_torch(sample(name))), path)
    swapped = {"dump/byteorder": b"big", "dump/data/0": big_endian(sample(name)).tobytes()}
    repack(path, swapped.get, zipfile.ZIP_DEFLATED)
    holds(views(sample(name)))


def saved(tensor):
    buffer = io.BytesIO()
    torch.save(tensor, buffer)
    return buffer


def with_attribute(tensor):
    tensor.scale = torch.ones(1)
    return tensor


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("is_zip", [True, False])
@pytest.mark.parametrize(
    ("make", "word"),
    [
        (lambda x: x.to(torch.complex64).conj(), "complex64"),
        (lambda x: x.to(torch.float8_e4m3fnuz), "float8_e4m3fnuz"),
        (lambda x: x.to_sparse(), "sparse"),
        (lambda x: x.to("meta"), "meta"),
        (lambda x: torch.quantize_per_tensor(x, 0.1, 0, torch.qint8), "quantized"),
        (lambda x: argparse.Namespace(inner=[{"x": x}]), "odd.inner.0.x"),
        (lambda x: argparse.Namespace(x=x.numpy()), "odd.x"),
        (lambda x: {x: 1}, "dict"),
        (saved, "bytes with tensors"),
        (with_attribute, "odd.__dict__"),
        (lambda x: with_attribute(torch.nn.Parameter(x)), "odd.__dict__"),
    ],
)
def test_torch_refusals(path, leaves_unread, make, word, is_zip):
    tensors = {"good": torch.ones(2), "odd": make(torch.rand(2, 2))}
    torch.save(tensors, path, _use_new_zipfile_serialization=is_zip)
    leaves_unread(word)


@pytest.mark.parametrize(
    "save",
    [np.save, np.savez, lambda file, x: torch.save(x, file, _use_new_zipfile_serialization=False)],
)
def test_two_files_in_one_are_refused(path, refuses, save):
    buffer = io.BytesIO()
    save(buffer, sample("float32"))
    path.write_bytes(2 * buffer.getvalue())
    refuses("saved to twice")


@pytest.mark.parametrize("user_block", [0, 1024])
@pytest.mark.parametrize("name", [*NATIVE, *UNNAMED])
def test_hdf5(path, holds, name, user_block):
    x = sample(name)
    expected = {f"views.{key}": view for key, view in views(x).items()}
    with h5py.File(path, "w", userblock_size=user_block) as file:
        file.attrs.update(op="rms_norm", eps=1e-5, causal=True, sizes=[1, 2])
        for key, view in views(x).items():
            file[f"views/{key}"] = view
        file.create_dataset("chunked", data=x, chunks=(2, 3, 2))
        file.create_dataset("packed", data=x, compression="gzip", shuffle=True, fletcher32=True)
        file["big"] = big_endian(x) if name in NATIVE else x
        file["alias"] = h5py.SoftLink("/packed")
        file["views/loop"] = file["/"]
        file["note"] = "text"
    holds(expected | dict.fromkeys(["chunked", "packed", "big", "alias"], x), *dtype_option(name))


def test_hdf5_bits_with_a_dtype_attribute(path, holds):
    arrays = {name: sample(name) for name in ("bfloat16", "float8_e4m3fn", "float8_e5m2")}
    with h5py.File(path, "w") as file:
        for name, array in arrays.items():
            file[name] = array.view(f"u{array.itemsize}")
            file[name].attrs["dtype"] = name
    holds(arrays)


def add_virtual(file, other):
    layout = h5py.VirtualLayout((2,), "f8")
    layout[:] = h5py.VirtualSource(other, "x", (2,))
    file.create_virtual_dataset("odd", layout)


@pytest.mark.parametrize(
    ("add", "word"),
    [
        (lambda file, other: file.update(odd=h5py.ExternalLink(other, "x")), "external link"),
        (lambda file, other: file.create_dataset("odd", 2, "u1", external=other), "external"),
        (add_virtual, "virtual"),
        (lambda file, _: file.create_dataset("odd", data=np.ones(99), compression="lzf"), "lzf"),
        (lambda file, _: file.update(odd=np.ones(2, np.complex64)), "complex"),
        (lambda file, _: file.update(odd=sample("bfloat16")), "--dtype"),
        (lambda file, _: file.create_dataset("odd", (2**40,), "f4", chunks=(8,)), "claims"),
    ],
)
def test_hdf5_refusals(tmp_path, path, leaves_unread, add, word):
    with h5py.File(tmp_path / "other.h5", "w") as other:
        other["x"] = np.ones(2)
    with h5py.File(path, "w") as file:
        add(file, str(tmp_path / "other.h5"))
    leaves_unread(word)


def test_hdf5_attributes_and_the_order_of_saving_count(tmp_path, ulpgate):
    for name, scale, shift in (("a.h5", 1.0, 0), ("b.h5", 2.0, 0), ("c.h5", 1.0, 1)):
        with h5py.File(tmp_path / name, "w", track_order=True) as file:
            for layer in ("z", "y"):
                file[layer] = np.ones(4, np.float32) + shift
            file["y"].attrs["scale"] = scale
    assert ulpgate("compare", "a.h5", "b.h5")["verdict"] == "fail"
    assert ulpgate("compare", "a.h5", "c.h5")["first_difference"] == "z"
