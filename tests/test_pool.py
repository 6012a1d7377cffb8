"""The Ray driver's answer to faults that are slow to cause on a real cluster."""

import socket
from types import SimpleNamespace

import pytest
from ray import exceptions
from tiny import FAST

from promptgraft import InputError, TrainingError, read_study, run_study
from promptgraft.studies import workers
from promptgraft.studies.cluster import actor, connection, pool
from promptgraft.studies.jobs import Failure

JOBS = 4  # One training and three scorings.


class SimulatedRay:
    """Runs the real workers in this process. `fault` may answer any call in a worker's place."""

    exceptions = exceptions

    def __init__(self, cores, fault):
        self.cores, self.fault, self.hired, self.waits = cores, fault, 0, 0

    def nodes(self):
        return [{"Alive": True, "Resources": {"CPU": self.cores}}]

    def remote(self, **_):
        return lambda _: SimpleNamespace(remote=self.hire)

    def hire(self):
        worker, number = actor.Worker(), self.hired
        self.hired += 1

        def method(name):
            return SimpleNamespace(remote=lambda *given: Call(worker, number, name, given))

        return SimpleNamespace(**{n: method(n) for n in ("load", "check", "sit_out", "perform")})

    def wait(self, calls, timeout):
        self.waits += 1
        assert self.waits < 200, "The driver hangs."
        return [call for call in calls if call.name != "sit_out"][:1], []

    def get(self, call):
        if not isinstance(call, Call):
            return call
        return self.fault(call) or getattr(call.worker, call.name)(*call.given)

    def put(self, value):
        return value

    def kill(self, _):
        pass


class Call:
    def __init__(self, worker, number, name, given):
        self.worker, self.number, self.name, self.given = worker, number, name, given
        self.trains = name == "perform" and given[0].key.startswith("train")


def die():
    raise exceptions.RayActorError


@pytest.fixture
def run(tiny, colours, tmp_path, monkeypatch):
    def on(ray):
        (tmp_path / "study.toml").write_text('tasks = ["colours.jsonl"]')
        for module in (pool, actor):
            monkeypatch.setattr(module, "ray", ray)
        monkeypatch.setattr(pool, "_POLL_SECONDS", 0)
        monkeypatch.setattr(workers, "connected", lambda *_, **__: monkeypatch.context())
        monkeypatch.setattr(actor.torch, "set_num_threads", lambda _: None)
        options = {"model": tiny, "settings": FAST, "ray": "simulated", "threads": 1}
        return run_study(tmp_path / "study.toml", tmp_path / "out", **options)

    return on


@pytest.mark.parametrize(
    ("fault", "message"),
    [(lambda _: die(), "enough memory"), (lambda _: Failure("No network."), "No network")],
)
def test_the_study_stops_when_no_worker_can_load(run, fault, message):
    with pytest.raises(InputError, match=f"No worker could load the model.*{message}"):
        run(SimulatedRay(8, fault))


def test_a_worker_that_cannot_load_sits_out(run, caplog):
    ray = SimulatedRay(2, lambda call: Failure("No network.") if call.number == 0 else None)
    assert (run(ray).jobs_run, ray.hired) == (JOBS, 2)
    assert "sits out. No network." in caplog.text


def test_the_study_waits_for_a_node_after_losing_its_only_one(run, caplog):
    def fault(call):
        if call.trains and call.number < 4:
            ray.cores = 0
        if call.number < 4 and not ray.cores:
            die()

    def nodes(real=SimulatedRay.nodes):
        if "Waiting" in caplog.text and not driver[0]._calls:
            ray.cores = 1
        return real(ray)

    ray, driver, real = SimulatedRay(4, fault), [], pool.RayPool._hire
    ray.nodes = nodes
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(pool.RayPool, "_hire", lambda self: (driver.append(self), real(self)))
        assert (run(ray).missing, ray.hired) == (0, 5)


def test_a_job_that_kills_three_workers_fails_alone(run, tmp_path):
    with pytest.raises(TrainingError, match="Its worker died 3 times"):
        run(SimulatedRay(1, lambda call: call.trains and die()))
    assert read_study(tmp_path / "out").missing == 1


def test_a_worker_that_failed_a_job_is_replaced(run, tmp_path):
    def fault(call):
        return Failure("CUDA error") if (call.number, call.name) == (0, "perform") else None

    with pytest.raises(TrainingError, match="1 job"):
        run(SimulatedRay(1, fault))
    assert read_study(tmp_path / "out").missing == 1


@pytest.mark.parametrize("returns", [False, True])
def test_ray_is_asked_nothing_while_its_head_is_away(run, tmp_path, monkeypatch, caplog, returns):
    def fault(call):
        if call.trains and call.number == 0:
            listening.clear()
            die()

    def knock(*_):
        if not listening and not (returns and "does not answer" in caplog.text):
            raise ConnectionRefusedError
        listening.append(True)
        return socket.socket()

    def blocking(real):
        return lambda *given: real(*given) if listening else pytest.fail("Ray would block.")

    ray, listening = SimulatedRay(2, fault), [True]
    ray.nodes, ray.kill = blocking(ray.nodes), blocking(ray.kill)
    monkeypatch.setattr(connection, "_head", lambda: "127.0.0.1:1")
    monkeypatch.setattr(connection.socket, "create_connection", knock)
    monkeypatch.setenv("RAY_gcs_rpc_server_reconnect_timeout_s", "2")
    if returns:
        assert run(ray).missing == 0
    else:
        with pytest.raises(TrainingError, match=r"The Ray head at \S+ has died"):
            run(ray)
        assert "scores are missing" in (tmp_path / "out/report.html").read_text()
