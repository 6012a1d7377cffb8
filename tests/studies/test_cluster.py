"""Studies on a real Ray cluster, which listens on loopback only."""

import ipaddress
import os
import shutil
import socket
import subprocess
import sys
import time
from collections import defaultdict
from contextlib import suppress
from itertools import pairwise

import psutil
import pytest
import ray
from kill_study import outcome, write_study
from ray._raylet import GcsClient
from ray.autoscaler.v2.sdk import get_cluster_resource_state
from ray.cluster_utils import Cluster

from promptgraft import InputError, run_study
from promptgraft.studies.cluster.pool import RayPool

NODE = {"num_cpus": 1, "node_ip_address": "127.0.0.1", "object_store_memory": 100 * 2**20}


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    """A study file, and what the plain runner makes of it."""
    file = write_study(tmp_path_factory.mktemp("study"))
    run_study(file, file.parent / "plain", threads=1, device="cpu")
    return file, outcome(file.parent / "plain")


def listeners(process):
    """The address of every socket that the process or its descendants listen on."""
    found = []
    for member in (process, *process.children(recursive=True)):
        try:
            found += [c.laddr.ip for c in member.net_connections() if c.status == "LISTEN"]
        except psutil.NoSuchProcess:
            continue
    return [ipaddress.ip_address(ip.removeprefix("::ffff:")) for ip in found]


def test_a_node_is_lost_in_mid_study(study, tmp_path, monkeypatch, caplog):
    (file, expected), real_send = study, RayPool._send
    away, sent, places, addresses = tmp_path / "model", defaultdict(list), {}, []
    cluster = Cluster(initialize_head=True, head_node_args={**NODE, "include_dashboard": False})
    nodes = [cluster.add_node(**NODE)]

    def send(pool, actor, jobs, checkpoints):
        (work,), (checkpoint,) = jobs, checkpoints
        # At a training's first checkpoint, so that the job cannot end before its node does.
        if nodes and checkpoint and work.key.startswith("train"):
            node, pid = places[actor]
            if node == nodes[0].node_id:
                addresses.extend(listeners(psutil.Process()))
                cluster.remove_node(nodes.pop(), allow_graceful=False)
                with suppress(psutil.NoSuchProcess):  # It would outlive its node by a second.
                    psutil.Process(pid).kill()
        real_send(pool, actor, jobs, checkpoints)
        sent[work.key].append((actor, checkpoint))

    def hire(pool, real=RayPool._hire):
        if not away.exists():  # So the workers can have the model only through Ray.
            shutil.move(file.parent / "model", away)
        real(pool)
        while not sent and len(pool._idle) < 2:  # Or one worker could do it all.
            pool._collect(next(iter(pool._calls)))
        for actor in () if sent else pool._idle:
            places[actor] = ray.get(
                actor.__ray_call__.remote(
                    lambda _: (ray.get_runtime_context().get_node_id(), os.getpid())
                )
            )

    monkeypatch.setattr(RayPool, "_send", send)
    monkeypatch.setattr(RayPool, "_hire", hire)
    try:
        run_study(
            file,
            tmp_path / "out",
            ray=cluster.address,
            threads=1,
            device="cpu",
            checkpoint_seconds=0.005,
        )
    finally:
        cluster.shutdown()
        shutil.move(away, file.parent / "model")
    assert "A worker was lost" in caplog.text
    moves = [
        (had, got)
        for sends in sent.values()
        for (lost, had), (heir, got) in pairwise(sends)
        if lost != heir
    ]
    assert any(got for _, got in moves)
    assert all(got == had for had, got in moves)
    assert outcome(tmp_path / "out") == expected
    assert addresses
    assert all(address.is_loopback for address in addresses)


def test_local_workers_listen_on_loopback_and_a_killed_driver_resumes(study, tmp_path, monkeypatch):
    for name in ("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "RAY_USAGE_STATS_ENABLED"):
        monkeypatch.delenv(name)  # The product must set them itself.
    file, expected = study
    command = [sys.executable, "-m", "promptgraft", "study", file, "--out", tmp_path / "out"]
    command += [
        "--workers",
        "2",
        "--threads",
        "1",
        "--device",
        "cpu",
        "--checkpoint-seconds",
        "0.02",
    ]
    with psutil.Popen(command, stderr=subprocess.PIPE, text=True) as driver:
        assert any("scoring vanilla" in line for line in driver.stderr)
        addresses = listeners(driver)
        family = {process: process.name() for process in driver.children(recursive=True)}
        driver.kill()
    assert len(addresses) > 3
    assert all(address.is_loopback for address in addresses)
    working = [process for process, name in family.items() if name.startswith("ray::Worker")]
    _, alive = psutil.wait_procs(working, timeout=20)
    assert working
    assert [p for p in alive if p.status() != psutil.STATUS_ZOMBIE] == []
    for process in family:  # Ray's idle agents take up to a minute to notice.
        with suppress(psutil.NoSuchProcess):
            process.kill()

    again = subprocess.run(command, capture_output=True, text=True)
    assert again.returncode == 0, again.stderr
    assert "Ran 21 trainings" not in again.stdout
    assert outcome(tmp_path / "out") == expected


def test_an_empty_cluster_is_asked_for_nodes_and_then_its_head_dies(study, tmp_path):
    def asked():
        """What an autoscaler would read."""
        waiting = get_cluster_resource_state(head).pending_resource_requests
        return {tuple(sorted(one.request.resources_bundle.items())) for one in waiting}

    bare = {**NODE, "num_cpus": 0, "include_dashboard": False}
    cluster, out = Cluster(initialize_head=True, head_node_args=bare), tmp_path / "out"
    address, head = cluster.address, GcsClient(cluster.address)
    command = [sys.executable, "-m", "promptgraft", "study", study[0], "--out", out]
    driver = subprocess.Popen([*command, "--ray", address], stderr=subprocess.PIPE, text=True)
    try:
        deadline = time.monotonic() + 300
        while asked() != {(("CPU", 1),), (("CPU", 1), ("GPU", 1))}:
            assert driver.poll() is None
            assert time.monotonic() < deadline, asked()
            time.sleep(0.5)
        cluster.add_node(**NODE)
        assert any("[4/" in line for line in driver.stderr)
        cluster.head_node.kill_all_processes(check_alive=False, allow_graceful=False)
        said = driver.communicate(timeout=300)[1]
    finally:
        driver.kill()
        cluster.shutdown()
    assert driver.returncode == 1
    # As its last error or, if the head died in the middle of a call, before Ray ends the process.
    assert f"The Ray head at {address} has died" in said
    assert "Traceback" not in said
    assert len((out / "scores.csv").read_text().splitlines()) > 1


def test_a_call_that_a_dead_head_blocks_is_explained():
    program = f"""
import ray
from ray.cluster_utils import Cluster
from promptgraft.studies.cluster.connection import connected
cluster = Cluster(initialize_head=True, head_node_args={NODE | {"include_dashboard": False}})
with connected(cluster.address, 1):
    cluster.head_node.kill_all_processes(check_alive=False, allow_graceful=False)
    ray.nodes()
"""
    patience = {"RAY_gcs_rpc_server_reconnect_timeout_s": "15"}
    ended = subprocess.run(
        [sys.executable, "-c", program], env=os.environ | patience, capture_output=True, timeout=300
    )
    assert ended.returncode
    assert b"has died, or cannot be reached" in ended.stderr


def test_a_head_that_is_not_there_is_named(study, tmp_path, monkeypatch):
    monkeypatch.setenv("RAY_gcs_rpc_server_reconnect_timeout_s", "2")
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{closed.getsockname()[1]}"
        with pytest.raises(InputError, match=f"^No Ray head answers at {address}"):
            run_study(study[0], tmp_path / "out", ray=address)


def test_a_plain_run_needs_no_ray(study, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)
    settings = {"steps": 1, "few_rows": None}
    assert run_study(study[0], tmp_path / "out", settings=settings).jobs_run == 21
    with pytest.raises(InputError, match=r"need Ray.*pip install .*\[ray\]"):
        run_study(study[0], tmp_path / "out", workers=2)
