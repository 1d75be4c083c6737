"""Everything that knows about Ray: starting or joining it, actors, placement and the loop."""

from cuco_ray.cluster.docket import Docket
from cuco_ray.cluster.local import local_ray
from cuco_ray.cluster.loop import Loop
from cuco_ray.cluster.pipeline import Pipeline
from cuco_ray.cluster.remote_judge import RemoteJudge, remote_judge
from cuco_ray.cluster.site import Site, open_site
from cuco_ray.cluster.stopping import run_until_stopped
from cuco_ray.cluster.workers import start_workers

__all__ = [
    "Docket",
    "Loop",
    "Pipeline",
    "RemoteJudge",
    "Site",
    "local_ray",
    "open_site",
    "remote_judge",
    "run_until_stopped",
    "start_workers",
]
