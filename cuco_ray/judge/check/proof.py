"""Each output proves that its check tells right from wrong, or the workload is refused.

The check is shown the results of steps that skip their work. It must reject each of them that
differs from the true result.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from enum import Enum

import numpy as np

from cuco_ray.errors import UserError
from cuco_ray.judge.check import codec, precision
from cuco_ray.judge.check.calibration import BaselineRound
from cuco_ray.judge.check.checker import OutputChecker
from cuco_ray.judge.check.compare import is_exact, measure, rms
from cuco_ray.judge.check.diagnosis import POISON
from cuco_ray.judge.check.reference import PerRank
from cuco_ray.judge.check.scales import local_scales
from cuco_ray.judge.check.schedule import describe_dims
from cuco_ray.judge.check.truth import RankOutput
from cuco_ray.judge.check.values import InputDistribution
from cuco_ray.judge.runner.harness import GUARD_BYTES
from cuco_ray.judge.runner.platform import Array
from cuco_ray.workload import Buffer, Role

_LEAST_UPDATE = 1 / 16  # of one rounding of the value that it is added to
_REFERENCE_ROUNDINGS, _HOST_ROUNDINGS = 64, 8


class Forgery(Enum):
    ZEROS = "zeros"
    BEFORE = "its value before the step"
    ROUND = "another round's values"
    RANK = "another rank's values"


class ForgeryOutcome(Enum):
    """Of showing the check a forgery. A later one outweighs an earlier."""

    UNCHECKED = 0
    SAME = 1  # it is the true result
    ACCEPTED = 2
    REJECTED = 3


class DiscriminationProof:
    def __init__(self, checker: OutputChecker) -> None:
        self._checker, self._truth = checker, checker.truth
        self._xp, self._nodes = self._truth.xp, self._truth.nodes
        self._outcomes: dict[tuple[Buffer, Forgery], ForgeryOutcome] = {}

    def add(self, earlier: BaselineRound, sample: BaselineRound) -> None:
        """Tries the forgeries that no round has rejected yet. The two have one shape."""
        for buffer in self._truth.results:
            kinds = [k for k in Forgery if self._outcome(buffer, k) is not ForgeryOutcome.REJECTED]
            outputs = self._truth.outputs(sample.result, sample.expected, buffer) if kinds else []
            for kind in kinds:
                forged = ((o, self._forge(kind, o, earlier, sample)) for o in outputs)
                own = [self._judge(kind, o, fake, sample) for o, fake in forged if fake is not None]
                found = [self._outcome(buffer, kind), *self._nodes.all_gather_concat(own)]
                self._outcomes[buffer, kind] = max(found, key=lambda outcome: outcome.value)

    def objection(self) -> str | None:
        """Why the workload must be refused, unless further rounds remove the doubt."""
        for buffer in self._truth.results:
            name, zeros = buffer.name, self._outcome(buffer, Forgery.ZEROS)
            if zeros is ForgeryOutcome.UNCHECKED:
                return (
                    f"output '{name}' is checked on no rank, so zeros or anything else would pass. "
                    f"{self._why_unchecked()} If nothing needs it, give it the role scratch."
                )
            if zeros is ForgeryOutcome.SAME:
                return (
                    f"output '{name}' is all zeros in every round, so its check accepts zeros from "
                    "a step that never computes it. Draw inputs that change it in make_inputs()."
                )
            for kind in Forgery:
                outcome = self._outcome(buffer, kind)
                # Without a reference, an update that the type has swallowed looks like none.
                is_lost = kind is Forgery.BEFORE and not self._truth.oracle.has_reference
                if outcome is ForgeryOutcome.ACCEPTED or (
                    outcome is ForgeryOutcome.SAME and is_lost
                ):
                    return f"the check of '{name}' accepts {kind.value}. {_advice(buffer, kind)}"
        for kind in (Forgery.ROUND, Forgery.BEFORE):
            if all(self._outcome(b, kind) is ForgeryOutcome.SAME for b in self._truth.results):
                return (
                    f"the check of '{self._truth.results[0].name}' accepts {kind.value}, so it "
                    "could verify nothing. An output must be computed from an input."
                )
        return None

    def require_sound(self, earlier: BaselineRound, sample: BaselineRound) -> None:
        """The tests that take further runs, at one shape."""
        self._require_no_use_of_poison(sample)
        for buffer in self._truth.results:
            self._require_visible_update(buffer, sample)
        for source in self._truth.buffers:
            # Integers from make_inputs() may only make sense together, as offsets and indices do.
            is_free = codec.is_float(source.dtype) or self._truth.oracle.draws(source)
            if source.role in (Role.INPUT, Role.INOUT) and is_free:
                self._require_visible_transfers(source, earlier, sample)

    def _require_no_use_of_poison(self, sample: BaselineRound) -> None:
        """Where host.cu is the reference, a NaN must mean that it left the element alone."""
        truth, xp, round = self._truth, self._xp, sample.result.round
        floats = [b for b in truth.results if codec.is_float(b.dtype)]
        has_nan = any(self._checker.bounds(round.dims, b).unbounded for b in floats)
        if truth.oracle.covers(round.dims) or not has_nan:
            return
        unread = [b for b in truth.buffers if not b.is_read]
        zeros = {b.name: xp.zeros(b.bytes_at(round.dims), np.uint8) for b in unread}
        again = truth.expected([rank | zeros for rank in sample.result.inputs], round)
        for name in (buffer.name for buffer in floats):
            pairs = ((sample.expected[r][name], again[r][name]) for r in self._nodes.ranks)
            if self._anywhere(any((xp.isnan(a) & (xp.abs(b) > 0)).any() for a, b in pairs)):
                raise UserError(
                    f"host.cu computes output '{name}' from what an output or scratch buffer held "
                    f"before the step, at {describe_dims(round.dims)}. That is poison, so the "
                    "result is NaN and cannot be checked. A buffer that the step adds to needs the "
                    "role inout. If the step is not meant for that shape, say so in `require`."
                )

    def _require_visible_update(self, buffer: Buffer, sample: BaselineRound) -> None:
        if buffer.role is not Role.INOUT or is_exact(buffer):
            return
        xp, shares = self._xp, []
        for output in self._truth.outputs(sample.result, sample.expected, buffer):
            before = self._truth.decode(output.inputs[buffer.name], buffer, sample.dims)
            update = output.expected - before
            is_changed = xp.abs(update) > 0
            if bool(is_changed.any()):
                size = rms(xp, before)
                local = local_scales(xp, before.ravel(), size)
                shares.append(rms(xp, update[is_changed]) / (local or size or 1.0))
        share = max(self._nodes.all_gather_concat(shares), default=1.0)
        if share < _LEAST_UPDATE * precision.EPSILON[buffer.dtype]:
            raise UserError(
                f"the step changes '{buffer.name}' by {share:.1g} of its values, which "
                f"{buffer.dtype} cannot show, so a step that does nothing would pass. "
                f"{_advice(buffer, Forgery.BEFORE)}"
            )

    def _require_visible_transfers(
        self, source: Buffer, earlier: BaselineRound, sample: BaselineRound
    ) -> None:
        """Gives all ranks but one other values of `source`, as if their transfers were left out."""
        truth, round, inputs = self._truth, sample.result.round, sample.result.inputs
        for kept in sorted({0, len(inputs) - 1}):
            swapped = [
                own if rank == kept else own | {source.name: theirs[source.name]}
                for rank, (own, theirs) in enumerate(
                    zip(inputs, earlier.result.inputs, strict=True)
                )
            ]
            try:
                forged = truth.expected(swapped, round)
            except UserError:  # the mixture is outside the reference's domain
                return
            for buffer in truth.results:
                if self._anywhere(self._hides(buffer, kept, forged, sample)):
                    repeated = truth.expected(inputs, round)
                    if self._anywhere(self._hides(buffer, kept, repeated, sample)):
                        continue  # the true result varies as much from run to run
                    raise UserError(
                        f"the other ranks' '{source.name}' changes rank {kept}'s '{buffer.name}' "
                        "by less than its error bound, so a step without that transfer would pass. "
                        f"Draw a larger '{source.name}' in make_inputs(), declare what is "
                        "received as an output, or lower the `tolerance`."
                    )

    def _hides(self, buffer: Buffer, rank: int, forged: PerRank, sample: BaselineRound) -> bool:
        """Whether that rank's true output differs there by more than noise, and is accepted."""
        fake, true = forged[rank].get(buffer.name), sample.expected[rank].get(buffer.name)
        if rank not in self._nodes.ranks or fake is None or true is None or is_exact(buffer):
            return False
        raw = sample.result.left[rank][buffer.name][:-GUARD_BYTES]
        output = RankOutput(rank, buffer, raw, fake, true, sample.result.inputs[rank])
        return self._judge(Forgery.RANK, output, fake, sample) is ForgeryOutcome.ACCEPTED

    def _forge(
        self, kind: Forgery, output: RankOutput, earlier: BaselineRound, sample: BaselineRound
    ) -> Array:
        """None where there is no such thing."""
        buffer, rank = output.buffer, output.rank
        if kind is Forgery.ZEROS:
            return self._xp.zeros_like(output.got)
        if kind is Forgery.ROUND:
            return earlier.expected[rank].get(buffer.name)
        if kind is Forgery.RANK:
            return next(_of_others(sample.expected, rank, buffer.name), None)
        if buffer.role is Role.INOUT:
            return self._truth.decode(output.inputs[buffer.name], buffer, sample.dims)
        return None

    def _judge(
        self, kind: Forgery, output: RankOutput, fake: Array, sample: BaselineRound
    ) -> ForgeryOutcome:
        xp, true = self._xp, output.expected
        is_checked, by_reference = true == true, self._truth.oracle.covers(sample.dims)
        if not by_reference and not codec.is_float(output.buffer.dtype):
            is_checked = is_checked & (output.raw != POISON).any()  # an integer has no NaN
        if not bool(is_checked.any()):
            return ForgeryOutcome.UNCHECKED
        if not bool((is_checked & (fake != true)).any()):
            return ForgeryOutcome.SAME
        bounds = self._checker.bounds(sample.dims, output.buffer)
        errors = bounds.errors(replace(output, got=fake), InputDistribution.USUAL)
        # The widest bounds that a candidate can get.
        if not all(
            e.within(bounds.bound(k, InputDistribution.USUAL, lossy=True))
            for k, e in errors.items()
        ):
            return ForgeryOutcome.REJECTED
        if kind in (Forgery.ZEROS, Forgery.BEFORE) or is_exact(output.buffer):
            return ForgeryOutcome.ACCEPTED
        # Two true results can differ in their own rounding alone.
        if by_reference and true.dtype.kind == "f":
            noise = _REFERENCE_ROUNDINGS * float(np.finfo(true.dtype).eps)
        else:
            noise = _HOST_ROUNDINGS * precision.EPSILON[output.buffer.dtype]
        return (
            ForgeryOutcome.ACCEPTED if measure(xp, fake, true).norm > noise else ForgeryOutcome.SAME
        )

    def _why_unchecked(self) -> str:
        if self._truth.oracle.has_reference:
            return "reference.py must return it, with values other than NaN."
        return (
            "host.cu leaves it unwritten or NaN. A read past a buffer's end gives NaN, so check "
            "the shapes in workload.yaml. If the step adds to it, its role is inout."
        )

    def _outcome(self, buffer: Buffer, kind: Forgery) -> ForgeryOutcome:
        return self._outcomes.get((buffer, kind), ForgeryOutcome.UNCHECKED)

    def _anywhere(self, found: object) -> bool:
        return any(self._nodes.gather(bool(found)))


def _of_others(expected: Sequence[dict[str, Array]], rank: int, name: str) -> Iterator[Array]:
    for step in range(1, len(expected)):
        if (values := expected[(rank + step) % len(expected)].get(name)) is not None:
            yield values


def _advice(buffer: Buffer, kind: Forgery) -> str:
    if kind is Forgery.BEFORE:
        return (
            "Make the update larger against the values, with make_inputs() or a larger rate, or "
            "declare the update as an output. A buffer that the step does not change is an input."
        )
    if buffer.tolerance is not None:
        return "Lower its `tolerance`."
    return "Draw inputs in make_inputs() that change it by more than rounding does."
