"""Raw PTX on the simulator, with neither Triton nor PyTorch."""

import contextlib
import functools
import struct
import threading
from pathlib import Path

import numpy as np
import pytest

import ulpgate


def kernel(parameters, body, name="k", target="sm_80", variables=""):
    """Parameters are named p0, p1 and so on. %i is the thread's number in the grid."""
    listed = ", ".join(f".param {each.format(f'p{i}')}" for i, each in enumerate(parameters))
    return f"""
    .version 8.0
    .target {target}
    .address_size 64
    {variables}
    .visible .entry {name}({listed}) {{
      .reg .pred %p; .reg .b32 %i, %r<4>; .reg .b64 %a<4>; .reg .f32 %f<4>;
      mov.u32 %r0, %ctaid.x; mov.u32 %r1, %ntid.x; mov.u32 %r2, %tid.x;
      mad.lo.u32 %i, %r0, %r1, %r2;
      {body}
      ret;
    }}
    .file 1 "mine.py"
    """


POINTER, WORD, SINGLE = ".u64 {}", ".u32 {}", ".f32 {}"


def element(register, parameter):
    return f"ld.param.u64 {register}, [{parameter}]; mad.wide.u32 {register}, %i, 4, {register};"


#: out[i] = factor * x[i]
SCALE = kernel(
    [POINTER, POINTER, SINGLE],
    f"""{element("%a0", "p0")} {element("%a1", "p1")} ld.param.f32 %f1, [p2];
    .loc 1 7 0
    ld.global.f32 %f0, [%a0]; mul.f32 %f0, %f0, %f1;
    .loc 1 8 0
    st.global.f32 [%a1], %f0;""",
)


def swiglu_ptx(comparison="ge", exponential="ex2.approx.f32 %f2, %f2;"):
    return kernel(
        [POINTER, POINTER, POINTER, WORD],
        f"""ld.param.u32 %r0, [p3]; setp.{comparison}.u32 %p, %i, %r0; @%p ret;
        {element("%a0", "p0")} {element("%a1", "p1")} {element("%a2", "p2")}
        .loc 1 12 0
        ld.global.f32 %f0, [%a0]; ld.global.f32 %f1, [%a1];
        mul.f32 %f2, %f0, 0fBFB8AA3B; {exponential} add.f32 %f2, %f2, 0f3F800000;
        div.rn.f32 %f0, %f0, %f2; mul.f32 %f0, %f0, %f1; st.global.f32 [%a2], %f0;""",
    )


def swiglu_of(text):
    ptx = ulpgate.Ptx(text)

    def swiglu(gate, up):
        out = np.empty_like(gate)
        ptx.launch("k", gate.size // 128 + 1, 128, gate, up, out, gate.size)
        return out

    return swiglu


def checked(fn, **arguments):
    return ulpgate.check(fn, **{"op": "swiglu", "dtype": np.float32, "cases": "odd"} | arguments)


def stored(parameter, value, size):
    """The bytes that a kernel sees in a parameter."""
    moves = (f"ld.param.u8 %r0, [p1+{i}]; st.global.u8 [%a0+{i}], %r0;" for i in range(size))
    out = np.zeros(size, np.uint8)
    text = kernel([POINTER, parameter], "ld.param.u64 %a0, [p0];" + " ".join(moves))
    ulpgate.Ptx(text).launch("k", 1, 1, out, value)
    return out.tobytes()


def test_a_launch_works_on_the_arrays_themselves():
    x, out = np.arange(200, dtype=np.float32), np.zeros(200, np.float32)
    counts = ulpgate.Ptx(SCALE).launch("k", 4, (50, 1), x, out, 3)
    assert out.tolist() == list(range(0, 600, 3))
    assert (counts.bytes_loaded, counts.bytes_stored) == (800, 800)


def test_views_of_one_array_may_overlap():
    x = np.arange(8, dtype=np.float32)
    ulpgate.Ptx(SCALE).launch("k", 1, 4, x[1:6], x[1:5], -1.0)
    assert x.tolist() == [0, -1, -2, -3, -4, 5, 6, 7]


def test_a_view_is_bounded_by_its_own_elements_and_not_by_its_storage():
    ptx, x, whole = ulpgate.Ptx(SCALE), np.ones(9, np.float32), np.zeros(16, np.float32)
    with pytest.raises(ulpgate.Fault, match=r"mine\.py:8"):
        ptx.launch("k", 1, 9, x, whole[4:12], 1.0)
    assert whole[12] == 0
    # A reversed view starts at its last element.
    ptx.launch("k", 1, 1, whole[4:12][::-1], x, 1.0)
    with pytest.raises(ulpgate.Fault, match=r"mine\.py:7"):
        ptx.launch("k", 1, 2, whole[4:12][::-1], x, 1.0)


@pytest.mark.parametrize("x", [None, np.zeros(0, np.float32)])
def test_nothing_can_be_read_through_none_or_an_empty_array(x):
    with pytest.raises(ulpgate.Fault, match=r"mine\.py:7"):
        ulpgate.Ptx(SCALE).launch("k", 1, 1, x, np.zeros(1, np.float32), 1.0)


@pytest.mark.parametrize(
    ("parameter", "value", "expected"),
    [
        (".u8 {}", True, b"\1"),
        (".u16 {}", -2, struct.pack("h", -2)),
        (".u32 {}", 2**32 - 1, b"\xff" * 4),
        (".u64 {}", -(2**40), struct.pack("q", -(2**40))),
        (".f32 {}", 7, struct.pack("f", 7)),
        (".f32 {}", 1e300, struct.pack("f", float("inf"))),
        (".b32 {}", 0.1, struct.pack("f", 0.1)),
        (".b64 {}", 0.1, struct.pack("d", 0.1)),
        (".align 2 .b8 {}[2]", np.float16(1.5), struct.pack("e", 1.5)),
        (".align 4 .b8 {}[4]", b"abcd", b"abcd"),
        (
            ".align 8 .b8 {}[32]",
            (True, (np.int16(2), np.float32(3)), None, np.int8(4)),
            struct.pack("?xxxhxxf4xQb7x", True, 2, 3, 0, 4),
        ),
    ],
)
def test_a_value_is_packed_as_its_parameter_is_declared(parameter, value, expected):
    assert stored(parameter, value, len(expected)) == expected


@pytest.mark.parametrize(
    ("parameter", "value", "message"),
    [
        (WORD, 2**32, "does not fit"),
        (WORD, -(2**31) - 1, "does not fit"),
        (WORD, 1.5, "is no integer"),
        (".b16 {}", 1.5, "is no integer"),
        (WORD, np.int64(1), "makes 8 bytes"),
        (WORD, np.zeros(3), "makes 8 bytes"),
        (WORD, "1", "a str is no tensor"),
        (".align 4 .b8 {}[4]", 1, "needs a type"),
        (".align 4 .b8 {}[4]", (1,), "needs a size"),
        (POINTER, np.frombuffer(b"fixed", np.uint8), "read-only"),
    ],
)
def test_a_value_that_does_not_suit_its_parameter_is_refused(parameter, value, message):
    with pytest.raises(ulpgate.SetupError, match=f"argument 2 of k .*{message}"):
        stored(parameter, value, 1)


def test_a_struct_may_hold_pointers():
    body = "ld.param.u32 %r0, [p0]; ld.param.u64 %a0, [p0+8]; st.global.u32 [%a0+4], %r0;"
    out = np.zeros(2, np.int32)
    ulpgate.Ptx(kernel([".align 8 .b8 {}[16]"], body)).launch("k", 1, 1, (np.int32(-5), out))
    assert out.tolist() == [0, -5]


def test_an_array_that_is_passed_by_its_address_must_be_declared():
    ptx, x, out = ulpgate.Ptx(SCALE), np.ones(4, np.float32), np.zeros(4, np.float32)
    with ulpgate.simulate(reachable=[x]):
        ptx.launch("k", 1, 4, x.ctypes.data, out, 2.0)
    assert out.tolist() == [2] * 4
    with pytest.raises(ulpgate.Fault, match=r"mine\.py:7"):
        ptx.launch("k", 1, 4, x.ctypes.data, out, 2.0)


def test_variables_last_from_one_launch_to_the_next():
    body = "ld.param.u64 %a0, [p0]; atom.global.add.u32 %r0, [count], 1; st.global.u32 [%a0], %r0;"
    ptx = ulpgate.Ptx(kernel([POINTER], body, variables=".global .u32 count = 40;"))
    out = np.zeros(1, np.int32)
    for _ in range(3):
        ptx.launch("k", 1, 1, out)
    assert out[0] == 42


def test_a_kernel_is_found_in_a_file_by_its_name_in_the_source():
    Path("a.ptx").write_text(kernel([], "trap;", name="_ZN5tools4stopEv"))
    ptx = ulpgate.Ptx(Path("a.ptx"))
    assert ptx.kernels == ["_ZN5tools4stopEv"]
    with pytest.raises(ulpgate.Fault, match="stop"):
        ptx.launch("stop", 1, 1)
    with pytest.raises(ulpgate.SetupError, match=r"a\.ptx has no kernel named 'go'. It has _ZN5"):
        ptx.launch("go", 1, 1)


@pytest.mark.parametrize(
    ("action", "message"),
    [
        (lambda: ulpgate.Ptx(Path("absent.ptx")), r"absent\.ptx: .*No such file"),
        (lambda: ulpgate.Ptx("kernel.ptx"), "not PTX. Name a file with a Path"),
        (lambda: ulpgate.Ptx(SCALE[:-40]), "the PTX: "),
        (lambda: ulpgate.Ptx(SCALE).launch("k", 1, 1, None), "takes 3 arguments, and got 1"),
        (lambda: ulpgate.Ptx(SCALE).launch("k", (1, 1, 1, 1), 1), "up to three"),
        (lambda: ulpgate.Ptx(SCALE).launch("k", 2**32, 1), "32 bits"),
        (lambda: ulpgate.Ptx(kernel([], "", target="sm_89")).launch("k", 1, 1), "sm_80 cannot"),
        (lambda: ulpgate.simulate("sm_75").__enter__(), "no arch 'sm_75'. It has sm_80"),
        (lambda: ulpgate.simulate(threads=0).__enter__(), "threads must be"),
    ],
)
def test_bad_input_is_an_error(action, message):
    with pytest.raises(ulpgate.SetupError, match=message):
        action()


def test_the_arch_sets_the_limits():
    ptx = ulpgate.Ptx(kernel([], ""))
    with ulpgate.simulate("sm_90"):
        assert ptx.launch("k", 1, 1, shared_bytes=200_000).instructions > 0
        with ulpgate.simulate("sm_89"), pytest.raises(ulpgate.Fault, match="shared memory"):
            ptx.launch("k", 1, 1, shared_bytes=200_000)
        ptx.launch("k", 1, 1, shared_bytes=200_000)


def test_the_schedule_follows_its_seed_and_not_the_threads():
    body = f"""{element("%a0", "p0")} ld.param.u64 %a1, [p1];
    atom.global.add.u32 %r0, [%a1], 1; st.global.u32 [%a0], %r0;"""
    ptx = ulpgate.Ptx(kernel([POINTER, POINTER], body))

    def tickets(**settings):
        out = np.zeros(2048, np.int32)
        with ulpgate.simulate(**settings):
            ptx.launch("k", 16, 128, out, np.zeros(1, np.int32))
        assert sorted(out) == list(range(2048))
        return out.tolist()

    assert tickets(schedule_seed=5, threads=1) == tickets(schedule_seed=5, threads=3) != tickets()


@pytest.mark.parametrize(
    ("body", "message", "setting"),
    [
        ("st.shared.u32 [word], %i; ld.shared.u32 %r0, [word];", "race", {"races": False}),
        ("ld.shared.u32 %r0, [word];", "uninitialised", {"uninitialised": False}),
    ],
)
def test_a_check_is_on_until_it_is_turned_off(body, message, setting):
    body = f".shared .u32 word; {body} {element('%a0', 'p0')} st.global.u32 [%a0], %r0;"
    ptx, out = ulpgate.Ptx(kernel([POINTER], body)), np.zeros(64, np.int32)
    with pytest.raises(ulpgate.Fault, match=message):
        ptx.launch("k", 1, 64, out)
    with ulpgate.simulate(**setting):
        ptx.launch("k", 1, 64, out)


def test_an_endless_loop_ends():
    ptx = ulpgate.Ptx(kernel([], "again: add.u32 %i, %i, 1; bra again;"))
    with ulpgate.simulate(instruction_limit=1000), pytest.raises(ulpgate.Fault, match="loop"):
        ptx.launch("k", 1, 1)


def test_only_one_thread_may_choose_the_settings():
    errors = []

    def enter():
        with pytest.raises(ulpgate.SetupError, match="another thread") as raised:
            ulpgate.simulate("sm_90").__enter__()
        errors.append(raised.value)

    with ulpgate.simulate():
        thread = threading.Thread(target=enter)
        thread.start()
        thread.join()
    assert len(errors) == 1


def test_a_report_names_where_the_kernel_really_ran():
    def places(report):
        assert report
        return {(case.device, case.arch) for case in report.cases}

    def plain(gate, up):
        return gate / (1 + np.exp(-gate)) * up

    swiglu = swiglu_of(swiglu_ptx())
    assert places(checked(swiglu)) == {("sim", "sm_80")}
    assert places(checked(ulpgate.simulate("sm_100")(swiglu))) == {("sim", "sm_100")}
    with ulpgate.simulate("sm_90"):
        report = checked(swiglu)
        assert places(report) == {("sim", "sm_90")}
        assert "not from a GPU" in str(report)
        assert checked(plain).cases[0].device == "cpu"
        x = np.ones((2, 8), np.float32)
        assert places(ulpgate.assert_output(swiglu(x, x), "swiglu", gate=x, up=x)) == places(report)


def test_a_decorated_partial_keeps_its_name():
    decorated = ulpgate.simulate()(functools.partial(swiglu_of(swiglu_ptx())))
    assert checked(decorated).cases[0].kernel == "swiglu"


def hushed(fn):
    """It falls back on a right answer."""

    def swiglu(gate, up):
        with contextlib.suppress(Exception):
            return fn(gate, up)
        return gate / (1 + np.exp(-gate)) * up

    return swiglu


@pytest.mark.parametrize("wrap", [lambda fn: fn, hushed])
def test_a_finding_fails_its_case_with_the_source_line(wrap):
    report = checked(wrap(swiglu_of(swiglu_ptx(comparison="gt"))))
    assert report.verdict == "fail"
    assert "mine.py:12" in report.cases[0].message
    assert ".sim-sm_80." in report.cases[0].saved


@pytest.mark.parametrize("wrap", [lambda fn: fn, hushed])
def test_what_the_simulator_lacks_is_no_verdict(wrap):
    swiglu = swiglu_of(swiglu_ptx(exponential="wgmma.fence.sync.aligned;"))
    with pytest.raises(ulpgate.SetupError, match="wgmma"):
        checked(wrap(swiglu))


def test_one_check_is_of_one_arch():
    swiglu = swiglu_of(swiglu_ptx())
    later = ulpgate.simulate("sm_90")(swiglu)
    with pytest.raises(ulpgate.SetupError, match="both sm_80 and sm_90"):
        checked(lambda gate, up: later(gate, swiglu(gate, up)))


def test_the_second_run_of_a_case_turns_the_warps():
    ptx = ulpgate.Ptx(kernel([POINTER], "ld.param.u64 %a0, [p0]; atom.exch.b32 %r0, [%a0], %i;"))
    swiglu, last_warps = swiglu_of(swiglu_ptx()), set()

    def watched(gate, up):
        last = np.zeros(1, np.int32)
        ptx.launch("k", 1, 128, last)
        last_warps.add(last[0] // 32)
        return swiglu(gate, up)

    assert checked(watched)
    assert last_warps == {0, 3}


def test_a_file_reads_the_same_as_windows_saves_it(tmp_path):
    path = tmp_path / "scale.ptx"
    text = SCALE.replace("\n", "\r\n").encode()
    path.write_bytes(b"\xef\xbb\xbf" + "// Größe\r\n".encode("cp1252") + text)
    x, out = np.arange(32, dtype=np.float32), np.zeros(32, np.float32)
    ulpgate.Ptx(path).launch("k", 1, 32, x, out, 2.0)
    assert np.array_equal(out, 2 * x)


#: Loads the box at row 2, column 4, which is of 128 bytes, and stores it as it lies.
LOAD_BOX = kernel(
    [".align 64 .b8 {}[128]", POINTER],
    f"""mov.u64 %a0, p0; cvta.param.u64 %a0, %a0; setp.eq.u32 %p, %i, 0;
    @%p mbarrier.init.shared.b64 [full], 1;
    fence.proxy.async;
    bar.sync 0;
    @%p mbarrier.arrive.expect_tx.shared.b64 _, [full], 128;
    @%p cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes
        [box], [%a0, {{4, 2}}], [full];
    again: mbarrier.try_wait.parity.shared.b64 %p, [full], 0; @!%p bra again;
    mov.u32 %r0, box; mad.lo.u32 %r0, %i, 4, %r0; ld.shared.b32 %r1, [%r0];
    {element("%a1", "p1")} st.global.b32 [%a1], %r1;""",
    target="sm_90a",
    variables=".shared .align 128 .b8 box[128]; .shared .align 8 .b64 full;",
)


def test_a_tensor_map_is_in_the_tensors_order_of_dimensions():
    x, out = np.arange(80, dtype=np.float32).reshape(5, 16), np.zeros((4, 8), np.float32)
    with ulpgate.simulate("sm_90"):
        ulpgate.Ptx(LOAD_BOX).launch("k", 1, 32, ulpgate.TensorMap(x, (4, 8), fill="nan"), out)
    assert np.array_equal(out[:3], x[2:, 4:12])
    assert np.isnan(out[3]).all()


@pytest.mark.parametrize(
    ("view", "arguments", "words"),
    [
        (np.s_[:], {"box": (4, 3)}, "a row of the box must be a multiple of 16 bytes"),
        (np.s_[:], {"box": (8,)}, "must have the tensor's rank"),
        (np.s_[:], {"box": 8}, "box is a sequence"),
        (np.s_[:], {"box": (4, 8), "swizzle": 3}, "swizzle is 0, 32, 64 or 128"),
        (np.s_[:], {"box": (4, 8), "element": "tf32"}, "tfloat32"),
        (np.s_[:, ::2], {"box": (4, 8)}, "contiguous"),
        (np.s_[:, 1:], {"box": (4, 8)}, "the address must be a multiple of 16"),
    ],
)
def test_a_bad_tensor_map_names_the_rule(view, arguments, words):
    x = np.zeros((5, 16), np.float32)
    with ulpgate.simulate("sm_90"), pytest.raises(ulpgate.SetupError, match=words):
        ulpgate.Ptx(LOAD_BOX).launch("k", 1, 32, ulpgate.TensorMap(x[view], **arguments), x)


def test_a_launch_takes_a_cluster():
    body = f"{element('%a0', 'p0')} mov.u32 %r0, %cluster_ctarank; st.global.u32 [%a0], %r0;"
    ptx, ranks = ulpgate.Ptx(kernel([POINTER], body, target="sm_90")), np.zeros(6, np.int32)
    with ulpgate.simulate("sm_90"):
        ptx.launch("k", 6, 1, ranks, cluster=3)
        with pytest.raises(ulpgate.Fault, match="clusters of 4 do not divide"):
            ptx.launch("k", 6, 1, ranks, cluster=4)
    assert ranks.tolist() == [0, 1, 2, 0, 1, 2]
