import json
import multiprocessing
import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import Executor, Future, ProcessPoolExecutor, ThreadPoolExecutor

import pytest

import duacompiler as duac
from duacompiler.checking import cluster as dask_cluster
from duacompiler.checking import workers
from duacompiler.checking.trial import Trial
from tests.networks import mlp

SOURCE = mlp(4, 8, 2)


@pytest.fixture(scope="module")
def compiled():
    return duac.compile(SOURCE, epsilon="5%").model


@pytest.mark.parametrize("threads", [1, 3])
def test_threads_give_the_result_of_one_process(compiled, threads):
    with ThreadPoolExecutor(threads) as executor:
        assert duac.verify(SOURCE, compiled, executor=executor) == duac.verify(SOURCE, compiled)


@pytest.mark.parametrize("epsilon", ["5%", "3%"], ids=["to the end", "stopped early"])
def test_a_small_model_takes_threads_by_itself_with_the_same_result(compiled, monkeypatch, epsilon):
    expected, threads, run = duac.verify(SOURCE, compiled, epsilon=epsilon), set(), Trial.run
    assert expected.passed == (epsilon == "5%") == (expected.draws == 2500)
    monkeypatch.setenv("ORT_INTRA_OP_NUM_THREADS", "3")
    monkeypatch.setattr(workers, "_QUICK_SECONDS", 100)
    monkeypatch.setattr(Trial, "run", lambda *given: threads.add(threading.current_thread()) or run(*given))
    assert duac.verify(SOURCE, compiled, epsilon=epsilon) == expected
    assert [thread.is_alive() for thread in threads].count(False) == len(threads) - 1 > 0


def test_processes_give_the_result_of_one_process(compiled):
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as executor:
        assert duac.verify(SOURCE, compiled, executor=executor) == duac.verify(SOURCE, compiled)


def test_a_dask_cluster_gives_the_same_result_though_a_worker_is_killed_midway(compiled):
    distributed = pytest.importorskip("distributed")
    settings = {
        "n_workers": 2,
        "threads_per_worker": 1,
        "host": "127.0.0.1",
        "dashboard_address": "127.0.0.1:0",
    }
    with distributed.LocalCluster(**settings) as cluster, distributed.Client(cluster) as client:
        victim, unfinished = next(iter(client.run(os.getpid).values())), []

        def kill_once_work_is_under_way():
            for _ in range(30000):
                states = [task.state for task in list(cluster.scheduler.tasks.values())]
                if states.count("memory") > 2 and "processing" in states:
                    os.kill(victim, signal.SIGKILL)
                    unfinished.append(len(states) - states.count("memory"))
                    return
                time.sleep(0.002)

        killer = threading.Thread(target=kill_once_work_is_under_way)
        killer.start()
        report = duac.verify(SOURCE, compiled, scheduler=cluster.scheduler_address, draws=16000)
        killer.join()
    assert unfinished[0] > 0
    assert report == duac.verify(SOURCE, compiled, draws=16000)


def test_an_executor_that_stops_is_an_error(compiled):
    class Stopped(Executor):
        def submit(self, *_):
            (future := Future()).cancel()
            return future

    with pytest.raises(duac.DuacError, match="stopped during the check"):
        duac.verify(SOURCE, compiled, executor=Stopped())


# Dask's own command, in a Python that cannot import our package.
WITHOUT_US = "import sys; sys.modules['duacompiler'] = None; from dask.__main__ import main; main()"


def test_a_cluster_without_our_package_or_without_workers_is_an_error(compiled, tmp_path, monkeypatch):
    pytest.importorskip("distributed")
    file, processes = tmp_path / "scheduler.json", []

    def start(*arguments):
        where = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
        command = [sys.executable, "-c", WITHOUT_US, *arguments, *where, "--scheduler-file", file]
        processes.append(subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.DEVNULL))

    try:
        start("scheduler", "--port", "0")
        while not (file.exists() and file.read_text().endswith("}")):
            assert processes[0].poll() is None
            time.sleep(0.05)
        address = json.loads(file.read_text())["address"]
        with monkeypatch.context() as patch, pytest.raises(duac.DuacError, match="has had no worker"):
            patch.setattr(dask_cluster, "_WORKER_SECONDS", 0.1)
            duac.verify(SOURCE, compiled, scheduler=address)
        start("worker", "--no-nanny", "--nthreads", "1", "--local-directory", tmp_path)
        with pytest.raises(duac.DuacError, match="install this release of duacompiler on every worker"):
            duac.verify(SOURCE, compiled, scheduler=address)
    finally:
        for process in processes:
            process.kill()
            process.wait()
