"""From a folder to a Workload. Every mistake is reported with its file, line and cause."""

import re
import shlex
import symtable
from collections import Counter
from collections.abc import Mapping
from difflib import get_close_matches
from pathlib import Path
from types import MappingProxyType

from cuco_ray.errors import UserError
from cuco_ray.topology import Topology
from cuco_ray.util.files import expand_home, read_text
from cuco_ray.util.paths import WORKLOADS
from cuco_ray.util.suggest import suggest
from cuco_ray.util.yaml_file import YamlNode, read_yaml
from cuco_ray.workload.buffers import read_buffers
from cuco_ray.workload.build_spec import read_own_code
from cuco_ray.workload.file_names import require_known_names
from cuco_ray.workload.groups import read_groups, require_whole_groups
from cuco_ray.workload.model import DERIVABLE, Cost, Dims, Limits, Workload, largest_shape
from cuco_ray.workload.shapes import Shapes, size
from cuco_ray.workload.todo_markers import require_finished

MANIFEST = "workload.yaml"
_REQUIRED = ("dims", "check_dims", "buffers")
_KEYS = (
    *("name", *_REQUIRED, "sim_dims", "extra_dims", "require"),
    *("graph", "cost", "limits", "reference_at", "build", "groups"),
)
_FUNCTIONS = {"reference", "make_inputs"}
_PROGRAM_SUFFIXES = (".cu", ".cc", ".cpp", ".py")
_MOST = {"sms": 4096, "workspace_mb": 1 << 16}


def shipped_workloads() -> list[str]:
    return sorted(path.parent.name for path in WORKLOADS.glob(f"*/{MANIFEST}"))


def load_workload(
    name_or_folder: str | Path,
    topology: Topology,
    dims_overrides: Mapping[str, int] = MappingProxyType({}),
) -> Workload:
    try:
        return _load(_find(name_or_folder), topology, dims_overrides)
    except OSError as error:
        raise UserError(f"{error.filename}: {error.strerror}") from error


def _load(folder: Path, topology: Topology, dims_overrides: Mapping[str, int]) -> Workload:
    require_finished(folder / "host.cu")
    manifest = read_yaml(folder / MANIFEST)
    if manifest is None:
        raise UserError(f"{folder / MANIFEST}: empty; it needs {', '.join(_REQUIRED)}")
    keys = {
        name: value
        for name, value in manifest.mapping(_KEYS, _REQUIRED).items()
        if name in _REQUIRED or not value.is_null  # a section may be commented out line by line
    }

    require_known_names(folder)
    groups = read_groups(keys.get("groups"))
    buffers = read_buffers(keys["buffers"], groups)
    shapes = Shapes(keys, topology, dims_overrides)
    dims = shapes.timed()
    check_dims = tuple(shapes.variant(entry) for entry in keys["check_dims"].items())
    if not check_dims:
        raise keys["check_dims"].error("give at least one small shape")
    if "sim_dims" in keys:
        sim_dims = shapes.variant(keys["sim_dims"])
    else:
        sim_dims = largest_shape(check_dims, buffers)
    extra_dims = tuple(
        map(shapes.timed, keys["extra_dims"].items() if "extra_dims" in keys else ())
    )
    every_shape = [dims, sim_dims, *check_dims, *extra_dims]
    require_whole_groups(keys.get("groups"), every_shape)
    reference = _reference(folder / "reference.py")

    return Workload(
        name=keys["name"].text() if "name" in keys else folder.resolve().name,
        dims=dims,
        check_dims=check_dims,
        sim_dims=sim_dims,
        buffers=buffers,
        host=read_text(folder / "host.cu"),
        reference=reference,
        overlapped=_optional(folder / "overlapped.cu"),
        strategies={p.stem: read_text(p) for p in sorted(folder.glob("strategies/[!.]*.cu"))},
        graph="graph" in keys and keys["graph"].flag(),
        cost=_cost(keys["cost"], every_shape) if "cost" in keys else Cost(),
        limits=_limits(keys["limits"]) if "limits" in keys else Limits(),
        extra_dims=extra_dims,
        reference_at_check_dims=_is_small_only(keys.get("reference_at"), reference),
        own_code=read_own_code(folder, keys.get("build")),
        require=tuple(rule.text() for rule in keys["require"].items()) if "require" in keys else (),
        omitted=_omitted(keys),
        groups=groups,
        formulas=shapes.formulas(every_shape),
    )


def _omitted(keys: Mapping[str, YamlNode]) -> tuple[str, ...]:
    nested = (name for key in ("cost", "limits") if key in keys for name in keys[key].mapping())
    given = {*keys, *nested}
    return tuple(name for name in DERIVABLE if name not in given)


def _find(name_or_folder: str | Path) -> Path:
    """A folder of the user's comes before a shipped workload of the same name."""
    name, shipped = str(name_or_folder), shipped_workloads()
    path = expand_home(name)
    if (path / MANIFEST).exists():
        return path
    if path.name == MANIFEST and path.exists():
        return path.parent
    if name in shipped:
        return WORKLOADS / name
    if path.exists():
        message = f"{path} is not a workload, which is a folder with a {MANIFEST}"
        if path.suffix in _PROGRAM_SUFFIXES and (path.parent / MANIFEST).exists():
            message += f"; did you mean '{path.parent}'?"
        elif path.suffix in _PROGRAM_SUFFIXES:
            message += f". To make one: cuco-ray import {shlex.quote(name)} --out DIR"
        raise UserError(message)
    raise UserError(f"no folder or shipped workload is called '{name}'; {suggest(name, shipped)}")


def _optional(path: Path) -> str | None:
    return read_text(path) if path.exists() else None


def _reference(path: Path) -> str | None:
    """Only parsed here. It runs in the judge's runner, where a crash or a hang is contained."""
    text = _optional(path)
    if text is None:
        return None
    try:
        defined = set(symtable.symtable(text, path.name, "exec").get_identifiers())
    except SyntaxError as error:
        raise UserError(f"{path}:{error.lineno}: {error.msg}") from error
    except (MemoryError, RecursionError):
        raise UserError(f"{path}: nested too deeply for Python") from None
    # Both functions are optional, so a misspelt one would be passed over in silence.
    words = Counter(re.findall(r"\w+", text))
    unused = [name for name in defined if words[name] == 1]
    for function in sorted(_FUNCTIONS - defined):
        for typo in get_close_matches(function, unused, n=1, cutoff=0.88):
            raise UserError(f"{path}: defines '{typo}'; did you mean '{function}'?")
    if not _FUNCTIONS & defined:
        raise UserError(
            f"{path}: defines no reference(xp, inputs, dims); add it or delete the file"
        )
    return text


def _is_small_only(value: YamlNode | None, reference: str | None) -> bool:
    if value is None:
        return False
    if value.text() != "check_dims":
        raise value.error("can only be check_dims; leave it out to use the reference everywhere")
    if reference is None:
        raise value.error("there is no reference.py beside this file")
    return True


def _cost(value: YamlNode, shapes: list[Dims]) -> Cost:
    keys = value.mapping(("flops", "link_bytes"))
    for expression in keys.values():
        for dims in shapes:
            size(expression, dims)
    texts = {name: expression.text() for name, expression in keys.items()}
    return Cost(texts.get("flops"), texts.get("link_bytes"))


def _limits(value: YamlNode) -> Limits:
    limits = {}
    for name, limit in value.mapping(_MOST).items():
        limits[name] = size(limit, {}, least=1)
        if limits[name] > _MOST[name]:
            raise limit.error(f"must be at most {_MOST[name]}, but is {limits[name]}")
    return Limits(**limits)
