"""Time, memory and traffic of `treecore.distributed` on worker processes of this machine.

    python asv_benchmarks/dask_scaling.py [job ...] [--workers 0 1 2]

It prints the table in docs/dask.md. Every row has a new client process and a new cluster of
one-thread workers, so that its peaks are its own. 0 workers is the local call on one thread.
Memory and traffic need Linux or macOS.
"""

import argparse
import resource
import subprocess
import sys
import time
import warnings

import dask.array as da
import numpy as np
import psutil
from distributed import Client, LocalCluster
from sklearn.exceptions import ConvergenceWarning

import treecore
from treecore import distributed, ntk


def table(n_rows, n_features, n_partitions):
    """Rows that are made when they are read, as from files."""
    random = da.random.default_rng(0)
    X = random.random((n_rows, n_features), chunks=(n_rows // n_partitions, n_features))
    return X, X.map_blocks(wave, drop_axis=1, dtype=float)


def wave(X):
    return (X[:, 0] - 0.5) * (X[:, 1] - 0.5) + 0.1 * X[:, 2] + 0.05 * (1e4 * X[:, 3] % 1)


def fitting(model, X, y, is_local):
    if is_local:
        X, y = da.compute(X, y, scheduler="sync")
        return lambda: model.fit(X, y)
    return lambda: distributed.fit(model, X, y)


def forest(is_local):
    X, y = table(100_000, 28, 4)
    model = treecore.RandomForestClassifier(100, random_state=0, n_jobs=1)
    return fitting(model, X, y > 0.075, is_local)


def grid(is_local):
    X, y = table(50_000_000, 4, 50)
    model = treecore.GridCARTClassifier(n_bins=10, max_leaf_nodes=64, n_jobs=1)
    return fitting(model, X, y > 0.075, is_local)


def cg(is_local):
    warnings.simplefilter("ignore", ConvergenceWarning)  # The number of steps is fixed.
    model = treecore.TreeNTKRegressor(solver="cg", ridge=0.1, n_components=500, max_iter=20)
    return fitting(model.set_params(n_jobs=1), *table(20_000, 8, 4), is_local)


def nystrom(is_local):
    model = treecore.TreeNTKRegressor(solver="nystrom", ridge=0.1, n_components=1000, n_jobs=1)
    return fitting(model, *table(400_000, 28, 8), is_local)


def predict(is_local):
    X, y = table(2_000_000, 28, 20)
    model = treecore.RandomForestRegressor(50, min_samples_leaf=5, random_state=0, n_jobs=1)
    model.fit(*da.compute(X[:20_000], y[:20_000], scheduler="sync"))
    if is_local:
        X = X.compute(scheduler="sync")
        return lambda: model.predict(X).mean()
    return lambda: distributed.predict(model, X).mean().compute()


def kernel(is_local):
    X, _ = table(32_000, 32, 16)
    if is_local:
        parts = np.split(X.compute(scheduler="sync"), 16)
        return lambda: sum(ntk.tree_ntk(a, b, n_jobs=1).sum() for a in parts for b in parts)
    return lambda: distributed.tree_ntk(X).sum().compute()


JOBS = {job.__name__: job for job in (forest, grid, cg, nystrom, predict, kernel)}


def peak_megabytes():
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak / 1e6 if sys.platform == "darwin" else peak * 1024 / 1e6


def loopback_bytes():
    """Of the whole machine, so nothing else should use loopback meanwhile."""
    counters = psutil.net_io_counters(pernic=True)
    return (counters.get("lo") or counters["lo0"]).bytes_sent


def timed(run):
    start = time.perf_counter()
    run()
    return time.perf_counter() - start


def measure(name, n_workers):
    if not n_workers:
        return f"{timed(JOBS[name](is_local=True)):.1f} | {peak_megabytes():.0f} | |"
    with (
        LocalCluster(
            n_workers=n_workers,
            threads_per_worker=1,
            memory_limit="1GB",
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
        ) as cluster,
        Client(cluster) as client,
    ):
        client.run(lambda: distributed.__name__)  # Imports are not timed.
        run, before = JOBS[name](is_local=False), loopback_bytes()
        seconds, traffic = timed(run), (loopback_bytes() - before) / 1e6
        worker = max(client.run(peak_megabytes).values())
        return f"{seconds:.1f} | {peak_megabytes():.0f} | {worker:.0f} | {traffic:.0f}"


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("jobs", nargs="*", help=f"any of {', '.join(JOBS)}; by default all")
    parser.add_argument("--workers", nargs="+", type=int, default=[0, 1, 2])
    arguments = parser.parse_args()
    if unknown := set(arguments.jobs) - JOBS.keys():
        parser.error(f"unknown jobs: {sorted(unknown)}")
    rows = [(name, n_workers) for name in arguments.jobs or JOBS for n_workers in arguments.workers]
    if len(rows) == 1:
        name, n_workers = rows[0]
        print(f"| {name} | {n_workers or 'local'} | {measure(name, n_workers)} |")
        return
    print("| job | workers | seconds | client MB | worker MB | traffic MB |")
    print("|---|---|---|---|---|---|", flush=True)
    for name, n_workers in rows:
        subprocess.run([sys.executable, __file__, name, "--workers", str(n_workers)], check=True)


if __name__ == "__main__":
    main()
