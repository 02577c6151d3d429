"""Indexing on a Dask cluster that this module starts on the loopback interface."""

import logging
from threading import Event, Timer

import pytest
from distributed import LocalCluster
from synthetic_archives import dump_contents, make_tissue, summarize_hits, write_archive
from synthetic_slides import write_slide

from napari_runlength_cbir import Store, cli, cluster_executor
from napari_runlength_cbir.concurrency import map_ordered
from napari_runlength_cbir.errors import CancelledError, ClusterError
from napari_runlength_cbir.store.indexing import cluster


@pytest.fixture
def start_cluster(tmp_path, monkeypatch):
    monkeypatch.setattr(cluster, "_POLL_INTERVAL_SECONDS", 0.05)
    return lambda **options: LocalCluster(
        threads_per_worker=1,
        host="127.0.0.1",
        protocol="tcp",
        dashboard_address=None,
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        local_directory=tmp_path / "dask",
        silence_logs=logging.CRITICAL,
        **options,
    )


def test_losing_a_worker_gives_the_same_store(start_cluster, tmp_path):
    directory = write_archive(tmp_path / "images")
    for kind in 2, 4:
        write_slide(directory / f"z{kind}.svs", make_tissue(kind, shape=(1100, 300)), mpp=1)
    local, remote = Store(tmp_path / "local"), Store(tmp_path / "remote")
    options = {"labels": directory / "labels.csv", "mpp": 1, "tile": 32}
    local.add(directory, **options)
    with start_cluster(n_workers=2) as dask_cluster:
        address = dask_cluster.scheduler_address
        worker_process = dask_cluster.workers[0].process.process._process

        def kill_during_slide(completed, *_):
            if completed % 1:
                worker_process.kill()

        with cluster_executor(address) as executor:
            report = remote.add(directory, **options, executor=executor, progress=kill_during_slide)
        worker_process.join(30)
        assert worker_process.exitcode and not report.failed
        assert dump_contents(remote) == dump_contents(local)
        hits, expected = (store.query(make_tissue(), mpp=1) for store in (remote, local))
        assert summarize_hits(hits) == summarize_hits(expected)
        command = ["index", str(directory / "z2.svs"), "--store", str(tmp_path / "third")]
        assert cli.run_command([*command, "--scheduler", address]) == 0
        assert len(Store(tmp_path / "third")) > 9


def test_wait_for_a_worker_is_logged_and_bounded(start_cluster, tmp_path, caplog):
    store = Store(tmp_path / "store.cbir")
    with (
        start_cluster(n_workers=0) as dask_cluster,
        cluster_executor(dask_cluster.scheduler_address, worker_timeout=0.2) as executor,
        pytest.raises(ClusterError, match=r"no worker for 0\.2 s"),
    ):
        store.add(write_archive(tmp_path / "images", 1), executor=executor)
    assert "Waiting up to 0.2 s for a worker" in caplog.text
    assert len(store) == 0


def test_wait_for_a_worker_ends_on_stop_or_when_one_joins(start_cluster):
    with (
        start_cluster(n_workers=0, processes=False) as dask_cluster,
        cluster_executor(dask_cluster.scheduler_address) as executor,
    ):
        stop = Event()
        Timer(0.2, stop.set).start()
        with pytest.raises(CancelledError):
            list(map_ordered(abs, [-1], executor, stop=stop))
        future = executor.submit(abs, -2)
        dask_cluster.scale(1)
        assert future.result(60) == 2


def test_lost_scheduler_raises_cluster_error(start_cluster, monkeypatch):
    monkeypatch.setattr(cluster, "CONNECT_TIMEOUT_SECONDS", 1)
    with start_cluster(n_workers=0) as dask_cluster:
        address = dask_cluster.scheduler_address
        with cluster_executor(address, worker_timeout=1) as executor:
            future = executor.submit(abs, -2)
            dask_cluster.close()
            with pytest.raises(ClusterError):
                future.result(60)
            with pytest.raises(ClusterError):
                executor.submit(abs, -2).result(60)
    with pytest.raises(ClusterError, match="No Dask scheduler"), cluster_executor(address):
        pass
