"""Sums squares on two workers that dask-jobqueue submits, and prints the sum and the workers' jobs."""
import os

from dask_jobqueue import PBSCluster
from distributed import Client

if __name__ == "__main__":
    with PBSCluster(
        cores=1,
        memory="1GB",
        nanny=False,
        log_directory="logs",
        scheduler_options={"host": "127.0.0.1", "dashboard": False, "dashboard_address": "127.0.0.1:0"},
        worker_extra_args=["--host 127.0.0.1", "--no-dashboard", "--dashboard-address 127.0.0.1:0"],
    ) as cluster, Client(cluster) as client:
        cluster.scale(jobs=2)
        client.wait_for_workers(2)
        print(client.submit(sum, client.map(lambda n: n * n, range(100))).result())
        print(*sorted(client.run(lambda: os.environ["PBS_JOBID"]).values()))
