"""Limits of control groups, on folders laid out as the kernel lays them out."""

import math
import os
import sys

import numpy as np
import pytest

from treecore import TreeNTKRegressor, ntk
from treecore._core import cgroups, memory, threads
from treecore._core.memory import memory_limit

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="cgroups are Linux's")

STEP = "slurm/uid_1000/job_7/step_0"
NO_LIMIT_V1 = 2**63 - 4096


@pytest.fixture
def machine(tmp_path, monkeypatch):
    """Takes the lines of /proc/self/cgroup, (group, folder, type, options) of mounts, and files."""

    def lay_out(groups, mounts, files):
        lines = ["22 1 8:1 / / rw,relatime shared:1 - ext4 /dev/sda1 rw"]
        for group, folder, kind, options in mounts:
            point = str(tmp_path / folder).replace(" ", r"\040")
            lines.append(f"30 22 0:26 {group} {point} rw shared:4 - {kind} {kind} {options}")
        files = files | {"proc/cgroup": "\n".join(groups), "proc/mountinfo": "\n".join(lines)}
        for name, content in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{content}\n")
        memory._recent_quota.cache_clear()

    monkeypatch.setattr(cgroups, "_PROCESS", tmp_path / "proc")
    threads._count_within_quotas.cache_clear()
    yield lay_out
    memory._recent_quota.cache_clear()
    threads._count_within_quotas.cache_clear()


def version_2(machine, name, values):
    """``values`` are those of the groups from the top one down to the process's own."""
    parts = STEP.split("/")
    files = {"/".join(["fs", *parts[: i + 1], name]): one for i, one in enumerate(values)}
    sibling = {f"fs/slurm/uid_1000/job_8/{name}": "1" if name == "memory.max" else "1 100000"}
    machine([f"0::/{STEP}"], [("/", "fs", "cgroup2", "rw,nsdelegate")], files | sibling)


@pytest.mark.parametrize("depth", range(4))
def test_the_least_memory_limit_on_the_way_up_holds(machine, depth):
    limits = [9 * 10**8, "max", 7 * 10**8, "max"]
    limits[depth] = 2 * 10**8
    version_2(machine, "memory.max", limits)
    assert memory_limit() == 2 * 10**8


def test_version_1_has_a_group_for_each_controller(machine):
    machine(
        [f"5:memory:/{STEP}", "3:cpu,cpuacct:/user.slice/a:b", "2:cpuset:/other", "0::/other"],
        [
            ("/", "memory", "cgroup", "rw,memory"),
            ("/", "cpu,cpuacct", "cgroup", "rw,cpu,cpuacct"),
            ("/", "cpuset", "cgroup", "rw,cpuset"),
            ("/", "unified", "cgroup2", "rw"),
        ],
        {
            "memory/memory.limit_in_bytes": NO_LIMIT_V1,
            "memory/slurm/uid_1000/job_7/memory.limit_in_bytes": 3 * 10**8,
            f"memory/{STEP}/memory.limit_in_bytes": NO_LIMIT_V1,
            "memory/other/memory.limit_in_bytes": 1,
            "cpu,cpuacct/user.slice/cpu.cfs_quota_us": 250_000,
            "cpu,cpuacct/user.slice/cpu.cfs_period_us": 100_000,
            "cpu,cpuacct/user.slice/a:b/cpu.cfs_quota_us": -1,
            "cpu,cpuacct/user.slice/a:b/cpu.cfs_period_us": 100_000,
            "cpu,cpuacct/other/cpu.cfs_quota_us": 1,
            "cpu,cpuacct/other/cpu.cfs_period_us": 100_000,
        },
    )
    assert (cgroups.memory_quota(), cgroups.cpu_quota()) == (3 * 10**8, 3)


@pytest.mark.parametrize(
    "limit",
    [
        {"my fs/memory.limit_in_bytes": 10**8},
        {"my fs/inner/memory.limit_in_bytes": 10**8},
        {"my fs/memory.stat": f"hierarchical_memory_limit {10**8}\nhierarchical_memsw_limit 5"},
    ],
)
def test_a_container_has_its_own_group_at_the_top_of_the_mount(machine, limit):
    mounts = [("/docker/abc", "my fs", "cgroup", "rw,memory"), ("/xyz", "x", "cgroup", "memory")]
    machine(["4:memory:/docker/abc/inner"], mounts, limit | {"x/memory.limit_in_bytes": 1})
    assert cgroups.memory_quota() == 10**8


@pytest.mark.parametrize(("group", "limit"), [("/", 10**8), ("/../outside", math.inf)])
def test_a_namespace_limits_only_the_groups_inside_it(machine, group, limit):
    machine([f"0::{group}"], [("/", "fs", "cgroup2", "rw")], {"fs/memory.max": 10**8})
    assert cgroups.memory_quota() == limit


def test_missing_and_unreadable_files_are_no_limit(machine):
    assert (cgroups.memory_quota(), cgroups.cpu_quota()) == (math.inf, math.inf)
    cgroups._mounts.cache_clear()
    version_2(machine, "memory.max", ["", "max", "?"])
    assert (cgroups.memory_quota(), cgroups.cpu_quota()) == (math.inf, math.inf)


def test_a_job_beyond_a_nested_limit_is_refused(machine):
    version_2(machine, "memory.max", ["max", "max", 2 * 10**8, "max"])
    X = np.random.default_rng(0).random((12_000, 2))
    with pytest.raises(MemoryError, match=r"can have 0\.2 GB"):
        ntk.tree_ntk(X)
    with pytest.raises(MemoryError, match=r"can have 0\.2 GB"):
        TreeNTKRegressor(solver="cholesky").fit(X, X[:, 0])


def test_a_nested_cpu_quota_sets_the_threads(machine):
    version_2(machine, "cpu.max", ["800000 100000", "50000 100000", "max 100000"])
    assert cgroups.cpu_quota() == threads.count_threads(None) == threads.count_threads(-1) == 1


def test_the_count_of_cpus_recovers_from_a_narrow_affinity(machine):
    cpus, count = os.sched_getaffinity(0), threads.count_threads(-1)
    threads._count_within_quotas.cache_clear()
    os.sched_setaffinity(0, {min(cpus)})
    try:
        assert threads.count_threads(-1) == 1
    finally:
        os.sched_setaffinity(0, cpus)
    assert threads.count_threads(-1) == count
