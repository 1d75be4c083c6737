"""The programs that an export holds, what each needs, and at which sizes the run saw each gain."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import Any

from cuco_ray.build.gin_use import signal_contexts
from cuco_ray.errors import UserError
from cuco_ray.results.summary import HOST_ID
from cuco_ray.source import stated_directive, with_knobs
from cuco_ray.source.query import COMMENT, without_comments
from cuco_ray.util.paths import NATIVE
from cuco_ray.workload import Dims, Role, Workload

MOST_PROGRAMS = 64  # runtime/size_table.h has a bit for each

_LIBRARY_HEADER = re.compile(r'#\s*include\s*[<"](cuco/[\w/]+\.\w+)[>"]')
_INCLUDE = re.compile(r'#\s*include\s*(?:[<"](.*?)[>"]|\w)')
_BUILDS_NAMES = re.compile(r"c_str\(|sn?printf|\bchar\s+\w+\s*\[|#\s*define.*#")
# Its handle, or the last argument of a barrier.
_MULTIMEM = re.compile(r"(?i:lsaMultimem)|\bnccl(Lsa)?Barrier(Session)?\b[^;]*\btrue\s*[)}]")
_WAITS_ON_HOST = re.compile(r"\bcuda(\w+Synchronize|Memcpy)\s*\(")
# The mentions of a buffer that ask for no window: Schedule and Collectives stage what has none.
_WITHOUT_WINDOW = re.compile(
    r'\bbuffer\s*<[^;()]*>\s*\(\s*"\w+"|\.(?:open|bind)\(\s*\w+\s*,\s*\{[\w\s",]*\}'
)

_Key = tuple[int, tuple[tuple[str, int], ...]]  # a candidate's id, and its changed knobs


@dataclass(frozen=True)
class ExportedProgram:
    """What it needs is read from its text, which can only overstate it."""

    name: str
    file: str  # in src/
    source: str
    device_api: bool
    gin: bool  # asked for only if it is used: where there is none, asking fails
    signal_contexts: int
    one_node: bool
    workspace: bool
    multimem: bool
    waits_on_host: bool
    buffers: frozenset[str]
    borrows: frozenset[str]  # the inputs and outputs that may lie anywhere, and move between steps


@dataclass(frozen=True)
class JudgedShape:
    """A judged shape. Programs go by their places in the export's list."""

    dims: Dims
    fastest: int
    gaining: frozenset[int]
    speedup: float
    has_run: bool  # the simulator leaves out a shape that is too large for it


def programs_and_points(
    workload: Workload, summary: Mapping[str, Any], sources: Mapping[int, str]
) -> tuple[list[ExportedProgram], list[JudgedShape]]:
    """host.cu is the first program, and the timed shape the first point."""
    first = choice_at_dims(summary)
    shapes: list[Mapping[str, Any]] = [{"dims": workload.dims, "chosen": first}]
    shapes += [s for s in summary.get("extra_shapes", ()) if "chosen" in s and not s["error"]]
    chosen = {_key(shape["chosen"]): shape["chosen"] for shape in shapes if shape["chosen"]}
    if len(chosen) >= MOST_PROGRAMS:
        raise UserError(f"an export holds {MOST_PROGRAMS} programs at most; list fewer extra_dims")

    programs = [_program(workload, "host.cu", "host.cu", workload.host, is_host=True)]
    for number, ((id, knobs), choice) in enumerate(chosen.items(), 1):
        if id not in sources or (source := with_knobs(sources[id], dict(knobs))) is None:
            raise UserError(f"the run is damaged: it lacks the source of candidate {id}")
        name = " ".join([f"#{id}", choice["name"], *(f"{knob}={value}" for knob, value in knobs)])
        file = "step.cu" if number == 1 else f"step_{number}.cu"
        programs.append(_program(workload, name, file, source))

    place = {key: number for number, key in enumerate(chosen, 1)}
    points = []
    for shape in shapes:
        if choice := shape["chosen"]:
            gains = [choice, *(trial for trial in shape.get("trials", ()) if trial["gains"])]
            gaining = frozenset(place[key] for key in map(_key, gains) if key in place)
            has_run = not summary["simulated"] or shape["dims"] in choice.get("shapes", ())
            fastest = place[_key(choice)]
            points.append(JudgedShape(shape["dims"], fastest, gaining, choice["speedup"], has_run))
        else:
            points.append(JudgedShape(shape["dims"], 0, frozenset(), 1.0, True))
    return programs, points


def choice_at_dims(summary: Mapping[str, Any]) -> Mapping[str, Any] | None:
    """The winner or overlapped.cu. An earlier release's run has no `dispatch`."""
    best: Mapping[str, Any] | None = summary["best"]
    if not summary.get("dispatch") or (best and summary["dispatch"][0]["id"] == best["id"]):
        return best
    row = summary["dispatch"][0]
    return None if row["id"] == HOST_ID else {**summary["overlapped"], "ms": row["ms"]}


def library_headers(texts: Iterable[str]) -> dict[str, str]:
    """Those that the texts include, directly or not, by their paths in an export."""
    found: dict[str, str] = {}
    pending = list(texts)
    while pending:
        for name in _LIBRARY_HEADER.findall(pending.pop()):
            if f"include/{name}" not in found and (path := NATIVE / "include" / name).is_file():
                found[f"include/{name}"] = path.read_text(encoding="utf-8")
                pending.append(found[f"include/{name}"])
    return found


def _key(choice: Mapping[str, Any]) -> _Key:
    return choice["id"], tuple(sorted(choice.get("knobs", {}).items()))


def _program(
    workload: Workload, name: str, file: str, source: str, is_host: bool = False
) -> ExportedProgram:
    own, directive = workload.own_code, stated_directive(source)
    users = _with_own_files(own.unit(source), dict(own.files))
    contract = library_headers(["#include <cuco/step.cuh>"])
    headers = [text for path, text in library_headers([users]).items() if path not in contract]
    text = "\n".join([users, *headers])
    is_opaque = any(not library.installed for library in own.libraries)
    one_node = directive is not None and directive.backend == "lsa"
    by_hand = bool(re.search(r"\bnccl(Gin|BarrierSession)|Backend::(gin|hybrid)", users))
    reaches_peers = directive or re.search(r"\bdev_comm\b|(\.|->)\s*(window|control)\b", text)
    names_any = is_opaque or bool(_BUILDS_NAMES.search(users))
    device_api = bool(reaches_peers or by_hand) or (is_opaque and not is_host)
    return ExportedProgram(
        name,
        file,
        source,
        device_api=device_api,
        gin=not one_node if directive else by_hand,
        signal_contexts=signal_contexts(source, own),
        one_node=one_node,
        workspace=is_opaque or bool(re.search(r"(\.|->)\s*workspace\b", text)),
        multimem=bool(_MULTIMEM.search(without_comments(users))),
        waits_on_host=bool(_WAITS_ON_HOST.search(users)),
        buffers=frozenset(
            b.name
            for b in workload.buffers
            if b.role is not Role.SCRATCH or names_any or f'"{b.name}"' in text
        ),
        borrows=_borrowed(workload, text, any_by_window=device_api and names_any),
    )


def _borrowed(workload: Workload, text: str, any_by_window: bool) -> frozenset[str]:
    """The judge moves only the buffers that are not symmetric. `create` tries the others."""
    code = COMMENT.sub("", text)
    in_doubt = any_by_window or "cuco_setup" in code  # which may keep an address
    others = _WITHOUT_WINDOW.sub("", code)
    return frozenset(
        b.name
        for b in workload.buffers
        if b.is_lent or not (b.role is Role.SCRATCH or in_doubt or f'"{b.name}"' in others)
    )


def _with_own_files(unit: str, files: Mapping[str, str]) -> str:
    """With each file that it may include: by the last part of its path, or all for a macro."""
    texts, left = [unit], dict(files)
    for text in texts:
        for included in _INCLUDE.findall(text):
            wanted = PurePosixPath(included).name
            texts += [left.pop(p) for p in list(left) if wanted in ("", PurePosixPath(p).name)]
    return "\n".join(texts)
