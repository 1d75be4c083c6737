"""Reads an object file's symbols for what the step contract forbids.

It stops an optimiser's shortcuts. It is no sandbox: inline assembly passes it.
"""

import re
from pathlib import Path

from cuco_ray.build.symbols import global_symbols
from cuco_ray.records import Rejection, Stage, Status

FORBIDDEN = {
    "a step uses only the rank's streams; take r.side_stream(i)": (
        r"cu(da)?StreamCreate\w*|cu(da)?(Green|Execution)?Ctx\w+"
        r"|cudaDevice(Synchronize|Reset)|cudaSetDevice"
    ),
    "a step uses only the rank's communicators; declare `groups` in workload.yaml, and take "
    "r.group(name).comm": r"ncclComm(Init\w+|Split|Shrink|Abort|Destroy)",
    "a step uses no managed memory; take r.workspace": r"\w*cuda(Malloc|Register)Managed\w*",
    "a step starts no threads": (
        r"pthread_create|thrd_create|clone3?|_ZNSt6thread\w+|GOMP_\w+|cudaLaunchHostFunc\w*"
    ),
    "a step opens no files or sockets": (
        r"(f|fre|fd|shm_)?open(at|dir)?(64)?|creat(64)?|socket|unlink|remove|rename"
        r"|_ZNSt1[34]basic_(filebuf|[io]?fstream)\w+|_ZNSt10filesystem\w+"
    ),
    # Not exit() itself, which nvcc's launch stubs import: the watchdog sees that one.
    "a step starts and ends no processes": (
        r"v?fork|exec[lv]p?e?|system|popen|posix_spawnp?|syscall|ptrace"
        r"|_exit|_Exit|quick_exit|kill|raise|signal|sigaction"
    ),
    "a step loads no code": (
        r"dl(m?open|v?sym)|cu(da)?(Module|Library)Load\w*|nvrtc\w+"
        r"|cudaGetDriverEntryPoint\w*|cuGetProcAddress\w*"
    ),
    "a step waits for events and signals, not for time to pass": (r"u?sleep|(clock_)?nanosleep"),
    "a candidate does not call the judge": (
        r"cuco_(open|load|unload|dry_run|run|trace|spans|(add|move)_buffer|forbid_view|message"
        r"|record|recording|most_when_idle)"
    ),
}


def audit(object_file: Path) -> None:
    symbols = global_symbols(object_file)
    imported = {symbol.name for symbol in symbols if symbol.imported}
    for reason, pattern in FORBIDDEN.items():
        if names := sorted(name for name in imported if re.fullmatch(pattern, name)):
            message = f"it calls {', '.join(names)}: {reason}."
            raise Rejection(Status.LINT_ERROR, Stage.COMPILE, message)
    if "cuco_step" not in {symbol.name for symbol in symbols} - imported:
        message = 'it does not define `extern "C" void cuco_step(cuco::Rank& r)`.'
        raise Rejection(Status.COMPILE_ERROR, Stage.COMPILE, message)
