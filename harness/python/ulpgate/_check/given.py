"""Judges tensors that are already there, as those of a built-in op."""

from typing import Any

from ulpgate import _core, _gpu
from ulpgate._sim import settings
from ulpgate._sim.monitor import LaunchMonitor
from ulpgate._tensors import view_of


def judge_given(plan: _core.Plan, op: str, tensors: dict[str, Any], out: Any) -> _core.Results:
    """The work is done where `out` lies, if that is a GPU."""
    target = LaunchMonitor(settings.arch_in_use()).target(getattr(out, "device", None))
    gpu = _gpu.Gpu(out)

    def may_broadcast(name: str) -> bool:
        """The host expands those."""
        return name.endswith("_scale") or (op == "attention" and name.endswith("bias"))

    views = {n: view_of(t) if may_broadcast(n) else gpu.view_of(t) for n, t in tensors.items()}
    try:
        return plan.judge(target, views, gpu.device)
    except _core.BackendError:  # it could not even copy them, so their own framework must
        return plan.judge(target, {n: view_of(t) for n, t in tensors.items()}, gpu.device)
