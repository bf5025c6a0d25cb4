"""`check`, for built-in ops and for any other."""

import functools
import os
import re
from collections.abc import Callable, Mapping
from typing import Any

from ulpgate import _arguments, _core, _session
from ulpgate._arguments import Names, names_in
from ulpgate._check.launcher import Launcher
from ulpgate._check.op_call import invoking_op
from ulpgate._core import SetupError
from ulpgate._frameworks import NumPy, dtypes_in, format_of, framework_for
from ulpgate._report import Report
from ulpgate._sim.monitor import LaunchMonitor, monitored


def _refuse(why: str, **arguments: Any) -> None:
    for name, value in arguments.items():
        if value is not None and not (isinstance(value, bool | tuple | list) and not value):
            raise SetupError(f"{name}= {why}")


def _goes_backward(backward: bool, cases: Names | None) -> bool:
    return bool(backward) or any(".backward" in name for name in names_in(cases))


def plan_suite(
    plan: _core.Plan,
    op: str,
    *,
    dtype: Any = None,
    cases: Names | None = None,
    shapes: Any = None,
    features: Names = (),
    limits: Mapping[str, Any] | None = None,
    require: Names = (),
    seed: int = 0,
    backward: bool = False,
) -> None:
    # With several shapes, reports name a case as "normal-32x1024".
    names = [re.sub(r"-\d+(x\d+)+$", "", name) for name in _arguments.cases_in(cases) or []]
    formats = list(dict.fromkeys(format_of(each) for each in dtypes_in(dtype)))
    sizes = _arguments.shapes_of(op, shapes)
    plan.choose(formats, names, sizes, _arguments.whole("seed", seed), bool(backward))
    declared = names_in(features) + ["backward"] * _goes_backward(backward, cases)
    plan.declare(declared, _arguments.limits_of(limits), names_in(require))


def check(
    fn: Callable[..., Any],
    op: str | None = None,
    *,
    reference: Callable[..., Any] | None = None,
    inputs: Any = None,
    dtype: Any = None,
    device: Any = None,
    backward: bool = False,
    shapes: Any = None,
    limits: Mapping[str, Any] | None = None,
    cases: Names | None = None,
    features: Names = (),
    require: Names = (),
    allow: Names = (),
    forbid: Names = (),
    recipe: str | None = None,
    ulp: int | None = None,
    seed: int = 0,
    name: str | None = None,
    failures: str | os.PathLike[str] | None = None,
    **attributes: Any,
) -> Report:
    """Judges `fn` against fp64, as a kernel of `op` or as another form of `reference`.

    Args:
        op: a built-in one, such as "rms_norm". `fn` gets the inputs of each stress case by position
            and its attributes by keyword, and returns the output, or a tuple of several.
        reference: a plain PyTorch function, whose own casts are the roundings that `fn` may make.
        inputs: for `reference`: a tuple of arguments, a dict of keywords, or a function that makes
            either from sizes, as `lambda rows=32, n=1024: ...` does.
        dtype: one or several, of PyTorch or NumPy, which also chooses the kind of tensor that `fn`
            gets. The default is fp32, fp16 and bf16.
        device: the default is CUDA if there is one, unless `fn` runs on the simulator; with
            `reference`, where the inputs are.
        backward: judge the gradients too, through autograd.
        shapes: sizes such as `{"rows": 2048, "n": 4096}`, in place of the cases' own.
        limits: the sizes that `fn` takes, as `{"dim": (least, most, multiple_of)}`.
        cases: the names of those to run.
        features: "in_place", "reuses_output", "strided", "any_strides", "huge_index", or the op's,
            such as "mask". With "only_varlen" and its like, `fn` gets no case without that one.
        require: "deterministic", "batch-invariant", "propagates-nan" or "backward-twice", which
            are otherwise only reported.
        allow: rounding points to add to the contract; `forbid` takes some away.
        recipe: a rounding order that the output must follow.
        ulp: the rule is then this many ULP from fp64, and not the budget.
        name: of the kernel, in reports and files.
        failures: the folder in which failing cases are saved.
        attributes: fixed for every case, as in `causal=True`. With `reference`, both get them.

    Raises:
        SetupError: if the request is at fault, and not the kernel.
    """
    if not callable(fn):
        raise SetupError(f"the kernel must be callable, and {type(fn).__name__} is not")
    cases = _arguments.cases_in(cases)
    backward = backward or "backward" in names_in(features)
    if "backward-twice" in names_in(require) and not backward:
        raise SetupError('require="backward-twice" needs backward=True')
    session = _session.current
    origin = name or _arguments.origin_of(fn)
    name = name or _arguments.name_of(fn, session.test_name)
    folder = os.fspath(session.failures if failures is None else failures)
    rule = _arguments.rule_of(ulp, recipe, allow, forbid)
    if reference is not None:
        _refuse("does not go with reference=", op=op)
        _refuse("is for built-in ops: the reference's casts rule", recipe=recipe)
        try:
            from ulpgate._reference import check as any_op
            from ulpgate._reference.contract import Contract
            from ulpgate._reference.request import Request
        except ModuleNotFoundError as error:
            raise SetupError(f"reference= needs PyTorch: {error}") from error
        request = Request(
            fn,
            reference,
            inputs,
            attributes,
            name,
            folder,
            dtypes_in(dtype),
            device,
            backward,
            _arguments.ulp_of(ulp),
            _arguments.whole("seed", seed),
            Contract(tuple(names_in(allow)), tuple(names_in(forbid))),
            names_in(features),
            names_in(require),
            cases,
            _arguments.limits_of(limits),
            shapes,
        )
        judge = functools.partial(any_op.check, request, rule)
        return _session.publish(monitored(judge), origin)
    if op is None:
        raise SetupError("name a built-in op=, or give a reference= and its inputs=")
    _refuse("is for reference=; assert_output judges your own tensors", inputs=inputs)
    plan = _core.Plan(
        op, name, rule, _arguments.attribute_texts(attributes), folder, session.cache()
    )
    plan_suite(
        plan,
        op,
        dtype=dtype,
        cases=cases,
        shapes=shapes,
        features=features,
        limits=limits,
        require=require,
        seed=seed,
        backward=backward,
    )

    def run(monitor: LaunchMonitor) -> _core.Results:
        framework = framework_for(dtypes_in(dtype), monitor.device_for(device))
        if _goes_backward(backward, cases) and isinstance(framework, NumPy):
            raise SetupError(
                "backward=True goes through autograd, so it needs PyTorch and its dtypes"
            )
        invocation = invoking_op(fn, framework, _core.inputs_of(op), _core.outputs_of(op))
        launcher = Launcher(names_in(features), monitor, invocation)
        return plan.run(monitor.target(framework.device), launcher)

    return _session.publish(monitored(run), origin)
