"""The limits that Linux control groups put on this process.

A group's limit holds for every group below it, and SLURM and systemd set theirs on an ancestor of
the process's own group. So the limit in force is the least on the way up to the root.
"""

import functools
import math
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import NamedTuple

_PROCESS = Path("/proc/self")
# Version 2 has a single hierarchy, which /proc lists with an empty name for its controllers.
_UNIFIED = ""


class _Mount(NamedTuple):
    controllers: list[str]
    group: str  # the one that the folder shows: in a container, often not the root
    folder: Path


def memory_quota() -> float:
    """In bytes, and infinite if there is none."""
    limits = [math.inf]
    for folder in _folders("memory"):
        limits += _numbers(folder / "memory.max") + _numbers(folder / "memory.limit_in_bytes")
        # Only this tells of the ancestors that a container cannot see. Version 2 has nothing alike.
        statistics = _read(folder / "memory.stat")
        limits += map(int, re.findall(r"hierarchical_memory_limit (\d+)", statistics))
    return min(limits)


def cpu_quota() -> float:
    """In CPUs, rounded up, and infinite if there is none."""
    limits = [math.inf]
    for folder in _folders("cpu"):
        version_1 = _numbers(folder / "cpu.cfs_quota_us") + _numbers(folder / "cpu.cfs_period_us")
        match _numbers(folder / "cpu.max") or version_1:
            case [quota, period] if quota > 0 and period > 0:
                limits.append(math.ceil(quota / period))
    return min(limits)


def _folders(controller: str) -> Iterator[Path]:
    """Those of the process's group and of its ancestors, in both versions' hierarchies."""
    for names, path in re.findall(r"^\d+:([^:\n]*):(.*)$", _read(_PROCESS / "cgroup"), re.M):
        group = PurePosixPath(path)
        for mount in _mounts(_PROCESS):
            shared = {controller, _UNIFIED}.intersection(names.split(","), mount.controllers)
            if shared and group.is_relative_to(mount.group):
                below = group.relative_to(mount.group)
                if ".." not in below.parts:  # as for a group outside the process's namespace
                    yield from (mount.folder / one for one in (below, *below.parents))


@functools.cache
def _mounts(process: Path) -> list[_Mount]:
    line = r"^\S+ \S+ \S+ (\S+) (\S+) .* - cgroup(2?) \S* (\S+)$"
    return [
        _Mount([_UNIFIED] if unified else options.split(","), _plain(group), Path(_plain(folder)))
        for group, folder, unified, options in re.findall(line, _read(process / "mountinfo"), re.M)
    ]


def _plain(path: str) -> str:
    """mountinfo writes spaces and backslashes in octal."""
    return re.sub(r"\\([0-7]{3})", lambda escape: chr(int(escape[1], 8)), path)


def _numbers(path: Path) -> list[int]:
    """A file's integers. It has none if it says "max", which is no limit."""
    with suppress(ValueError):
        return [int(word) for word in _read(path).split()]
    return []


def _read(path: Path) -> str:
    with suppress(OSError):
        return os.fsdecode(path.read_bytes())
    return ""
