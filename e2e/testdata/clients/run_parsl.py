"""Sums squares in a block from each of Parsl's PBS providers, and prints the sum, the block's job and its state."""
import os
import sys
import time

import parsl
from parsl.executors import HighThroughputExecutor
from parsl.jobs.states import JobState
from parsl.launchers import SimpleLauncher
from parsl.providers import PBSProProvider, TorqueProvider


@parsl.python_app
def square(n):
    import os

    return n * n, os.environ["PBS_JOBID"]


if __name__ == "__main__":
    programs = os.path.dirname(sys.executable)
    os.environ["PATH"] = programs + ":" + os.environ["PATH"]
    setup = f"export PATH={programs}:$PATH"
    provider = {"torque": TorqueProvider, "pbspro": PBSProProvider}[sys.argv[1]](
        init_blocks=1, max_blocks=1, worker_init=setup, launcher=SimpleLauncher()
    )
    executor = HighThroughputExecutor(provider=provider, address="127.0.0.1", max_workers_per_node=1)
    with parsl.load(parsl.Config(executors=[executor], usage_tracking=0, strategy_period=0.5)):
        results = [future.result() for future in [square(n) for n in range(100)]]
        job = results[0][1]
        print(sum(value for value, _ in results))
        print(job, provider.status([job])[0].state.name)
    while not provider.status([job])[0].terminal:
        time.sleep(0.1)
    print(provider.status([job])[0].state in (JobState.COMPLETED, JobState.CANCELLED))
