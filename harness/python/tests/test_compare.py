"""`ulpgate compare`, on files as PyTorch and NumPy save them."""

import argparse
import json
import os
from pathlib import Path

import numpy as np
import pytest

import ulpgate

torch = pytest.importorskip("torch")


@pytest.fixture
def compare(shell):
    return lambda words: json.loads(shell(f"ulpgate compare --json {words}").stdout)


@pytest.fixture
def compare_saved(compare):
    def run(expected, actual, options=""):
        torch.save(expected, "a.pt")
        torch.save(actual, "b.pt")
        return compare(f"a.pt b.pt {options}")

    return run


def failed(report, kind="tensors"):
    return [each["name"] for each in report[kind] if each["verdict"] == "fail"]


def test_numbers_lists_and_objects_count_unless_ignored(compare_saved):
    def state(step, last, lr, path):
        values = {"step": step, "losses": [3.0, last], "args": argparse.Namespace(lr=lr)}
        return values | {"w": torch.ones(4), "path": Path(path), "tags": {"x", "y"}}

    old, new = state(100, 2.31, 0.1, "a"), state(7, float("nan"), 0.2, "b")
    assert compare_saved(old, old)["verdict"] == "pass"
    assert failed(compare_saved(old, new), "values") == ["step", "losses.1", "args.lr", "path"]
    report = compare_saved(old, new, "--ignore 'step,loss*,args,path'")
    assert report["verdict"] == "pass"
    assert {"what": "args.lr", "reason": "--ignore args"} in report["coverage"]["excused"]


def test_a_loss_may_move_by_ulps_of_fp32_and_a_step_may_not(compare_saved):
    old = {"w": torch.ones(4), "loss": 2.5, "step": 2**24}
    assert compare_saved(old, old | {"loss": 2.5 + 2**-22}, "--ulp 1")["verdict"] == "pass"
    assert compare_saved(old, old | {"loss": 2.5 + 2**-21}, "--ulp 1")["verdict"] == "fail"
    assert compare_saved(old, old | {"step": 2**24 + 2}, "--ulp 1")["verdict"] == "fail"
    assert compare_saved(old, old | {"loss": torch.tensor(2.5)})["verdict"] == "pass"


@pytest.mark.parametrize(
    "tensors",
    [
        {"x": torch.zeros(0, 64)},
        {"x": torch.tensor(torch.nan), "step": 3},
        {"x": torch.ones(4), "y": torch.full((4,), torch.nan)},
    ],
)
def test_nan_and_empty_tensors_earn_no_pass(compare_saved, tensors):
    assert compare_saved(tensors, tensors)["verdict"] == "inconclusive"


def test_assert_close_needs_a_number():
    with pytest.raises(AssertionError, match="NaN on both sides"):
        ulpgate.assert_close(torch.full((4,), torch.nan), torch.full((4,), torch.nan))


def test_what_is_not_read_stops_nothing_and_passes_only_if_its_bytes_are_equal(compare_saved):
    old = {"x": torch.ones(4), "table": torch.ones(4, dtype=torch.complex64)}
    new = old | {"table": old["table"] * 1j}
    assert compare_saved(old, old)["verdict"] == "pass"
    assert failed(compare_saved(old, old | {"x": torch.zeros(4)})) == ["x"]
    assert failed(compare_saved(old, new)) == ["table"]
    assert compare_saved(old, new, "--ulp 9")["coverage"]["not_checked"][0]["what"] == "table"


def test_tensors_in_named_tuples_and_modules_are_compared(compare_saved):
    assert failed(compare_saved(torch.ones(4).sort(), torch.zeros(4).sort())) == ["0"]
    old, new = torch.nn.LayerNorm(4), torch.nn.LayerNorm(4)
    assert compare_saved(old, new)["verdict"] == "pass"
    new.bias.data[2] = 1
    assert failed(compare_saved(old, new)) == ["_parameters.bias"]


def test_the_first_difference_is_in_the_order_of_saving(compare, compare_saved):
    names = ["wte", "h.0.mlp", "ln_f", "a_head"]
    old = {name: np.float32([3, 4]) for name in names}
    new = old | {name: np.float32([4, 3]) for name in names[1:]}
    np.savez("a.npz", **old, names=["q", "k"])
    np.savez("b.npz", **new, names=["q", "k"])
    for side, tensors in ("a", old), ("b", new):
        Path(side).mkdir()
        for second, name in enumerate(names):
            np.save(f"{side}/{name}.npy", tensors[name])
            os.utime(f"{side}/{name}.npy", (second, second))
    for report in compare("a.npz b.npz"), compare_saved(old, new), compare("a b"):
        assert (report["first_difference"], report["order"]) == ("h.0.mlp", "saving")
        assert report["tensors"][1]["relative_error"] == pytest.approx(2**0.5 / 5)
        assert report["tensors"][1]["cosine"] == pytest.approx(24 / 25)


def test_no_file_of_a_folder_is_passed_over_for_its_name(compare):
    for side, value in ("a", 0), ("b", 1):
        Path(side).mkdir()
        Path(side, "loop").symlink_to(".")
        torch.save(torch.ones(4), f"{side}/same.pt")
        torch.save(torch.full((4,), value), f"{side}/best.pth.tar")
        torch.save(torch.full((4,), value), f"{side}/layer.3")
        np.full(4, value).tofile(f"{side}/hidden.raw")
        Path(side, "train.log").write_text(side)
    assert sorted(failed(compare("a b"))) == ["best", "layer.3"]
    report = compare("a b --ignore best,layer.3")
    assert report["verdict"] == "inconclusive"
    assert [each["what"] for each in report["coverage"]["not_checked"]] == ["hidden.raw"]


@pytest.mark.parametrize("name", ["x.npz", "x.pt"])
def test_a_flipped_bit_in_a_stored_member_is_an_error(compare, name):
    values = np.arange(3 << 20, dtype=np.float32)
    np.savez("x.npz", x=values)
    torch.save(torch.from_numpy(values), "x.pt")
    assert compare(f"{name} {name}")["verdict"] == "pass"
    data = bytearray(Path(name).read_bytes())
    data[len(data) // 2] ^= 64
    Path(name).write_bytes(data)
    assert "its CRC is wrong" in compare(f"{name} {name}")["message"]


def test_vast_views_and_endless_files_are_refused(compare, compare_saved):
    one = torch.ones(1)
    assert "too large" in compare_saved(one.expand(2**31), one)["message"]
    assert "too many" in compare_saved([one.expand(2**29) for _ in range(99)], one)["message"]
    assert compare("/dev/zero /dev/zero")["verdict"] == "error"


def test_a_name_stays_text(shell):
    name = "x\n::error::forged\nPASS  all\x9b2J"
    torch.save({name: torch.ones(4), "::stop-commands::": 1}, "a.pt")
    torch.save({name: torch.zeros(4), "::stop-commands::": 2}, "b.pt")
    text = shell("ulpgate compare a.pt b.pt").stdout
    assert "forged" in text
    assert "\x9b" not in text
    assert not [line for line in text.splitlines() if line.lstrip().startswith(("::", "PASS"))]


def test_a_tensors_attribute_and_a_models_config_count(compare, compare_saved):
    def scaled(scale):
        tensor = torch.ones(2)
        tensor.scale = scale
        return {"w": tensor}

    assert compare_saved(scaled(1.0), scaled(2.0))["verdict"] == "fail"
    for folder in ("relu", "gelu"):
        Path(folder).mkdir()
        torch.save(scaled(1.0), f"{folder}/model.pt")
        Path(folder, "config.json").write_text(json.dumps({"act": folder}))
    assert compare("relu gelu")["verdict"] == "inconclusive"
    assert compare("relu gelu --ignore config.json")["verdict"] == "pass"
