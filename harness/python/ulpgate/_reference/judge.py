"""The verdict on each output of a kernel, against the tape of its reference."""

import contextlib
import functools
from collections.abc import Iterator

import torch

from ulpgate._core import Judgement, Verdict
from ulpgate._reference import budgets, large
from ulpgate._reference.budgets import Loosening, Recordings
from ulpgate._reference.contract import Contract
from ulpgate._reference.decisions import Search
from ulpgate._reference.dropout import fault_of_mask
from ulpgate._reference.dtypes import is_same, widen
from ulpgate._reference.outcomes import Outcomes, is_undefined
from ulpgate._reference.replay import Replay, Rounding, Tensors, UnmodelledError
from ulpgate._reference.script import Script
from ulpgate._reference.tape import Kind, Step, Tape, mapped
from ulpgate._tensors import LONG_NAMES, short_name, view_of

Judgements = dict[str, Judgement]


@contextlib.contextmanager
def replaying() -> Iterator[None]:
    """Sets aside the modes that the caller may be in."""
    with torch.no_grad(), torch.autocast("cpu", enabled=False), torch.device("cpu"):
        yield


def _has_failed(judgements: Judgements) -> bool:
    return any(each.verdict is Verdict.failed for each in judgements.values())


def _compared(name: str, found: torch.Tensor, exact: torch.Tensor) -> Judgement:
    places = (~is_same(widen(found), exact)).nonzero()
    if not len(places):
        return Judgement(Verdict.passed, "")
    first = tuple(places[0].tolist())
    return Judgement(
        Verdict.failed,
        f"{len(places):,} of the {found.numel():,} elements of {name} differ: "
        f"{name}{list(first) or ''} is {widen(found)[first].item()}, and not {exact[first].item()}",
    )


class Judge:
    def __init__(
        self, tape: Tape, own: Tensors, contract: Contract, on_rows: large.OnRows | None = None
    ) -> None:
        """`own` are the reference's own outputs."""
        self._own = {name: each.cpu() for name, each in own.items()}
        self._on_rows = on_rows
        self.script = Script(tape.only(tape.outputs), contract)
        self._recordings: dict[str, Recordings] = {}
        #: The decision that is undefined on these inputs, if one is.
        self.undefined = ""
        self.largest_shift = 0.0
        #: Those that the kernel last judged seems to have made.
        self.outcomes: Outcomes = {}

    @functools.cached_property
    def exact(self) -> tuple[Tensors, Outcomes]:
        """Raises UnmodelledError if there is no such thing."""
        tape = self.script.tape
        if names := list(dict.fromkeys(tape.escapes + tape.names_of(Kind.opaque))):
            raise UnmodelledError(", ".join(names))
        running = [""]

        def watch(replay: Replay, step: Step) -> None:
            running[0] = step.name
            if step.number in self.script.decisions and not self.undefined:
                self.undefined = step.name * is_undefined(step, mapped(replay.read, step.args))

        replay = Replay(self.script)
        try:
            with replaying():
                values = replay.run(watch)
        except UnmodelledError:
            raise
        except (RuntimeError, IndexError) as error:
            raise UnmodelledError(f"{running[0]}, which fails in fp64 ({error})") from error
        self.largest_shift = replay.largest_shift
        return values, replay.outcomes

    def has_budget(self, name: str) -> bool:
        """The other outputs must be equal."""
        ref = self.script.tape.outputs[name]
        casts = self.script.lineage.carriers_of(ref.storage)
        is_decided = ref.dtype.itemsize == 1 and any(
            s.number in self.script.decisions for s in casts
        )
        return short_name(ref.dtype) in LONG_NAMES and ref.numel() > 0 and not is_decided

    def judge(self, found: Tensors, ulp: int | None) -> Judgements:
        try:
            self.exact  # noqa: B018
        except UnmodelledError as error:
            reason = f"the reference uses {error}, whose noise ulpgate cannot model"
            return {next(iter(self._own)): Judgement(Verdict.inconclusive, reason)}
        with replaying():
            judgements = self._settled(found, ulp)
            outcomes = self.outcomes
            # Work that the tape missed shows in the reference's own outputs.
            if _has_failed(judgements) or not all(map(self._is_near, found)):
                own = {name: self._own[name].to(each.dtype) for name, each in found.items()}
                for name, each in self._settled(own, None).items():
                    if each.verdict is Verdict.failed:
                        why = f"the reference's own {name} is outside its budget: it is unmodelled"
                        judgements[name] = Judgement(Verdict.inconclusive, why)
            self.outcomes = outcomes
        for name, each in judgements.items():
            if each.verdict is Verdict.failed and self.undefined and not self.has_budget(name):
                why = f"the reference's {self.undefined} gets NaN or overflows, which is undefined"
                judgements[name] = Judgement(Verdict.inconclusive, why)
        return judgements

    def _is_near(self, name: str) -> bool:
        own, exact = self._own[name].flatten(), self.exact[0][name].flatten()
        stride = len(own) // (1 << 16) | 1
        own, exact = widen(own[::stride]), exact[::stride]
        if not self.has_budget(name):
            return not own.numel() or float(is_same(own, exact).double().mean()) > 0.9
        share = max(2.0**-12, 4 * torch.finfo(self._own[name].dtype).eps)
        return bool((own - exact).nan_to_num_(0).norm() <= share * exact.nan_to_num(0, 0, 0).norm())

    def _settled(self, found: Tensors, ulp: int | None) -> Judgements:
        """Against the decisions that fit the kernel best."""
        exact, self.outcomes = self.exact
        judgements = self._against(found, ulp, exact, self.outcomes)
        if not (_has_failed(judgements) and self.script.decisions):
            return judgements
        # A kernel that rounds as the reference does decides as it does.
        replay = Replay(self.script, rounding=Rounding.at_casts)
        replay.run()
        other = self._in_case_of(replay.outcomes, found, ulp)
        if other and not _has_failed(other):
            self.outcomes = replay.outcomes
            return other
        script = self.script.only(list(found))
        search = Search(script, self.outcomes, found, list(filter(self.has_budget, found)))
        search.settle()
        self.outcomes = self.outcomes | search.outcomes
        judgements = self._in_case_of(self.outcomes, found, ulp) or judgements
        if _has_failed(judgements):
            return self._after_unfinished(search, judgements, found, ulp)
        return judgements | self._rates()

    def _in_case_of(self, outcomes: Outcomes, found: Tensors, ulp: int | None) -> Judgements:
        """None, if they are the exact run's."""
        if all(is_same(each, self.exact[1][number]).all() for number, each in outcomes.items()):
            return {}
        return self._against(found, ulp, Replay(self.script, forced=outcomes).run(), outcomes)

    def _after_unfinished(
        self, search: Search, judgements: Judgements, found: Tensors, ulp: int | None
    ) -> Judgements:
        exact = Replay(self.script, forced=self.outcomes).run()
        if any(step.kind is Kind.mask for step in search.unfinished):
            why = "the mask of its dropout cannot be told from the outputs. Return the mask too"
            return dict.fromkeys(list(found)[:1], Judgement(Verdict.inconclusive, why))
        loosening = search.loosened if search.unfinished else None
        if loosening is not None:
            judgements = self._against(found, ulp, exact, self.outcomes, loosening)
        if _has_failed(judgements) and any(each.any() for each in search.undecidable.values()):
            mended = {
                name: exact[name].where(search.undecidable[name], widen(each)).to(each.dtype)
                for name, each in found.items()
            }
            if not _has_failed(self._against(mended, ulp, exact, self.outcomes, loosening)):
                why = "it differs only where a tie or noise leaves a choice that no output shows"
                return dict.fromkeys(list(found)[:1], Judgement(Verdict.inconclusive, why))
        return judgements

    def _rates(self) -> Judgements:
        masks = [step for step in self.script.decisions.values() if step.kind is Kind.mask]
        faults = filter(None, (fault_of_mask(self.outcomes[s.number], s.args[1]) for s in masks))
        return {next(iter(self._own)): Judgement(Verdict.failed, why) for why in faults}

    def _against(
        self,
        found: Tensors,
        ulp: int | None,
        exact: Tensors,
        outcomes: Outcomes,
        loosening: Loosening | None = None,
    ) -> Judgements:
        judgements = {
            name: _compared(name, each, exact[name])
            for name, each in found.items()
            if not self.has_budget(name)
        }
        if outcomes is self.exact[1]:
            judgements |= self._by_rows(found, ulp)
        dtypes = {name: each.dtype for name, each in found.items() if name not in judgements}
        script = self.script.only(list(dtypes))
        key = budgets.key_of(script, outcomes, dtypes) + str(loosening)
        if dtypes and key not in self._recordings:
            self._recordings[key] = budgets.recordings_for(
                script, outcomes, exact, dtypes, loosening=loosening
            )
        for name in dtypes:
            judgements[name] = self._recordings[key][name].judge(view_of(found[name]), ulp)
        for name, each in judgements.items():
            if each.verdict is Verdict.inconclusive and exact[name].isinf().all():
                each.verdict = Verdict.passed
        self._excuse_cancelled(judgements)
        return judgements

    def _by_rows(self, found: Tensors, ulp: int | None) -> Judgements:
        judgements = {}
        for name, each in found.items():
            is_large = each.numel() > large.MIN_ELEMENTS and each.ndim > 1 and self.has_budget(name)
            if self._on_rows is not None and is_large:
                with contextlib.suppress(large.NotByRowsError):
                    by_rows = large.ByRows(self.script, name, self.exact[0][name], self._on_rows)
                    judgements[name] = by_rows.judge(each, ulp)
        return judgements

    def _excuse_cancelled(self, judgements: Judgements) -> None:
        """A gradient that is less than its noise passes if another gradient does."""
        gradients = [each for name, each in judgements.items() if name.startswith("grad_")]
        if any(each.verdict is Verdict.passed for each in gradients):
            for each in gradients:
                if each.verdict is Verdict.inconclusive and each.is_below_noise:
                    each.verdict = Verdict.passed
