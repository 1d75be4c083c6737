"""`cuco-ray export`."""

from pathlib import Path

from cuco_ray.cli.screen import Screen
from cuco_ray.export.bundle import export
from cuco_ray.files import expand_home
from cuco_ray.results.remote import local_copy


def export_command(run: str, out: Path) -> None:
    out, screen = expand_home(out), Screen()
    warnings = export(local_copy(run), out)
    screen.say(f"Wrote {out}. {out / 'README.md'} says how to build it, and where it was verified.")
    for warning in warnings:
        screen.say(f"Warning: {warning}", "yellow")
