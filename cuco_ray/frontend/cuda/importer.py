"""From a program to a workload that has been compared with it."""

from collections.abc import Mapping
from contextlib import closing
from dataclasses import replace
from functools import reduce
from operator import or_
from pathlib import Path

import numpy as np

from cuco_ray.build.toolchain import naming
from cuco_ray.errors import UserError
from cuco_ray.frontend.cuda import roles
from cuco_ray.frontend.cuda.draft import WorkloadDraft, as_workload
from cuco_ray.frontend.cuda.indices import write_make_inputs
from cuco_ray.frontend.cuda.layouts import in_memory_order
from cuco_ray.frontend.cuda.program import UserProgram
from cuco_ray.frontend.cuda.program_run import ProgramRunner
from cuco_ray.frontend.cuda.proof import Disproved, ImportProof, ImportProver, NotRun
from cuco_ray.frontend.cuda.races import find_race
from cuco_ray.frontend.cuda.region import GUESSED
from cuco_ray.frontend.cuda.samples import ShapeSampler
from cuco_ray.frontend.cuda.state import ask_about_readback, notes_on
from cuco_ray.judge import LocalJudge
from cuco_ray.judge.check import codec
from cuco_ray.judge.settings import JudgeSettings
from cuco_ray.topology import Topology
from cuco_ray.workload import Role

_MOST_RANKS = 16
_UNPROVED_SIZE = 256  # of each dim in check_dims, where no run could choose


class Importer:
    """`draft` is the result. It is finished if it has no questions."""

    def __init__(
        self, program: UserProgram, topology: Topology, settings: JudgeSettings, folder: Path
    ) -> None:
        """`folder` is for its own files. Raises UserError if there is no step to import."""
        if topology.world > _MOST_RANKS:
            raise UserError(f"import runs at most {_MOST_RANKS} ranks; choose a smaller topology")
        self._topology, self._settings = replace(topology, kind="sim"), settings
        self._runner = ProgramRunner(program, self._topology, folder)
        self._sampler = ShapeSampler(self._runner, topology.world)
        self.proofs: list[ImportProof] = []
        self.notes: list[str] = []
        reason = self._attempt()
        # A kernel may assume whole blocks, as the program's own sizes have.
        is_patchy = len({proof.leaves_nans for proof in self.proofs}) > 1
        if (reason or (is_patchy and not self.draft.questions)) and self._sampler.coarsen():
            reason = self._attempt()
        if reason:
            self.draft.ask(None, f"the judge does not accept host.cu: {reason}")

    def _attempt(self) -> str | None:
        """Makes the draft. If nothing else is asked of it, returns the judge's objection."""
        self.notes = []
        self.draft = self._draft()
        self._prove()
        is_guess = self.proofs and self.draft.regions[0].how == GUESSED
        if (
            is_guess
            and not self._sampler.skip
            and (skip := roles.initialisers(self.proofs[0].trace))
        ):
            self._sampler.skip = skip
            self.draft = self._draft()
            self._prove()
        self._describe_buffers()
        self.notes[:0] = dict.fromkeys(self._notes())
        if self.draft.questions:
            return None
        reason = self._refusal(self.draft.files())
        if reason and self.proofs and (race := find_race(self.proofs[0].trace)):
            self.draft.ask(None, f"{race}. Make one wait for the other, and import again")
            return None
        return reason

    @property
    def proved_at(self) -> list[dict[str, int]]:
        names = self._sampler.dims
        return [{name: p.sample.shape[i] for i, name in names.items()} for p in self.proofs]

    @property
    def can_prove(self) -> bool:
        return not self._runner.unsupported

    def objection(self, files: Mapping[str, str]) -> str | None:
        """To someone else's version of the draft."""
        try:
            workload = as_workload(files, self._topology)
            if missing := {*self._sampler.dims.values()} - workload.dims.keys():
                return f"keep the dims {', '.join(sorted(missing))}"
            results = {
                n for n, role in self.draft.roles.items() if role in (Role.OUTPUT, Role.INOUT)
            }
            if missing := results - {buffer.name for buffer in workload.buffers}:
                return f"keep the buffers {', '.join(sorted(missing))}"
            with closing(self._prover(files)) as prover:
                prover.at_small_shapes()
        except (UserError, Disproved, NotRun) as error:
            return str(error)
        return self._refusal(files)

    def _draft(self) -> WorkloadDraft:
        """For any world and any sizes, if that can be had."""
        runner, sampler = self._runner, self._sampler
        samples = sampler.samples()
        draft = WorkloadDraft(runner, sampler, samples)
        if not draft.has_formulas and sampler.dims and not samples[0].region.run.is_dry:
            sampler.freeze()  # the program is small enough to be checked as it is
            return self._draft()
        if draft.has_formulas and not draft.groups and (others := sampler.in_other_worlds()):
            general = WorkloadDraft(runner, sampler, [*samples, *others])
            if general.has_formulas and general.questions == draft.questions:
                return general
        return draft

    def _prover(self, files: Mapping[str, str]) -> ImportProver:
        workload = as_workload(files, self._topology)
        return ImportProver(
            self._runner, self._sampler, self.draft.buffers, workload, self._topology
        )

    def _prove(self) -> None:
        draft, self.proofs = self.draft, []
        try:
            if self._runner.unsupported:
                raise NotRun(self._runner.unsupported)
            if not draft.has_formulas:
                return
            with closing(self._prover(draft.files(marked=False))) as prover:
                self.proofs = prover.at_small_shapes()
                shapes = [proof.sample.shape for proof in self.proofs]
                draft.capacities = prover.capacities([*shapes, self._sampler.full_shape])
                if copy := prover.follows_readback(self.proofs[0]):
                    ask_about_readback(self._runner, copy, draft.ask)
        except Disproved as error:
            draft.ask(None, f"the workload differs from the program: {error}")
        except (NotRun, UserError) as error:
            advice = "So the roles and check_dims in workload.yaml are guesses"
            reason = str(error).rstrip(".")
            draft.ask(
                None, f"nothing has compared the workload with the program: {reason}. {advice}"
            )

    def _describe_buffers(self) -> None:
        draft, sampler = self.draft, self._sampler
        if not self.proofs:
            uses = roles.guessed_uses(draft.regions[0], draft.buffers)
            draft.roles = roles.roles_of(draft.buffers, uses, draft.regions)
            small = {i: -(-_UNPROVED_SIZE // grain) * grain for i, grain in sampler.grain.items()}
            draft.check_shapes = [{i: min(v, small[i]) for i, v in sampler.own_shape.items()}]
            return
        ordered = in_memory_order([*draft.buffers.values()], [p.trace for p in self.proofs])
        draft.buffers = dict(zip(draft.buffers, ordered, strict=True))
        uses = {n: reduce(or_, (p.uses[n] for p in self.proofs)) for n in self.proofs[0].uses}
        draft.roles = roles.roles_of(draft.buffers, uses, draft.regions)
        draft.check_shapes = [proof.sample.shape for proof in self.proofs]
        shapes = [{"world": sampler.world, **dims} for dims in self.proved_at]
        seen = {
            b.name: [
                (dims, [codec.decode(np, rank[b.name], b.dtype) for rank in proof.before])
                for dims, proof in zip(shapes, self.proofs, strict=True)
            ]
            for b in draft.buffers.values()
            if uses.get(b.name, roles.BufferUse()).reads_old and not codec.is_float(b.dtype)
        }
        # What is only computed with or moved can take any values, and the judge's are better.
        suspects = self._may_be_indices()
        seen = {name: values for name, values in seen.items() if name in suspects}
        buffers = list(draft.buffers.values())
        draft.reference, self.notes = write_make_inputs(seen, buffers, draft.is_one_world)

    def _may_be_indices(self) -> set[str]:
        """Those that a kernel reads. Bytes that the step also writes are taken for data."""
        found = set()
        for proof in self.proofs:
            for op in (op for op in proof.trace.ops if op["kind"] == "kernel"):
                found |= {name for name, t in proof.trace.touches_of(op).items() if len(t.reads)}
        wide = {b.name for b in self.draft.buffers.values() if not b.dtype.endswith("int8")}
        return {
            name
            for name in found & self.draft.roles.keys()
            if name in wide or self.draft.roles[name] is Role.INPUT
        }

    def _notes(self) -> list[str]:
        draft = self.draft
        real = next((r for r in draft.regions if not r.run.is_dry), draft.regions[0])
        found = list(notes_on(self._runner, real))
        for index, own in self._sampler.too_large.items():
            name, value = self._runner.sizes[index].name, self._sampler.values[index]
            found.append(f"It ran with {name} = {value}: at {own} it needs too much memory.")
        if draft.is_one_world:
            found.append(f"It is for {self._sampler.world} ranks. Import again for another number.")
        if not self._sampler.dims:
            found.append("It has no dims: its sizes are the program's own.")
        return found

    def _refusal(self, files: Mapping[str, str]) -> str | None:
        try:
            workload = as_workload(files, self._topology)
            with LocalJudge(workload, self._topology, self._settings) as judge:
                verdict = judge.check(workload.host, seed=0)
        except UserError as error:
            return str(error)
        return None if verdict.verified else naming("host.cu", verdict.message)
