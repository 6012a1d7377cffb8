"""The Ray driver's answer to faults that are slow to cause on a real cluster."""

import socket
from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch
from ray import exceptions
from tiny import FAST

from promptgraft import InputError, TrainingError, load_model, read_study, run_study
from promptgraft.studies import workers
from promptgraft.studies.cluster import actor, connection, pool
from promptgraft.studies.jobs import Failure

JOBS = 4  # One training and three scorings.
PLAIN, WITH_GPU = {"CPU": 1, "GPU": 0}, {"CPU": 4, "GPU": 1}
ON_CPU, ON_GPU = ("cpu", 0), ("cuda", 1)


class SimulatedRay:
    """Runs the real workers in this process. `fault` may answer any call in a worker's place."""

    exceptions = exceptions

    def __init__(self, cores, fault):
        self.cores, self.fault, self.hired, self.waits = cores, fault, 0, 0
        self.waiting = []  # Tasks that no node has room for.

    def nodes(self):
        return [{"Alive": True, "Resources": {"CPU": self.cores}}]

    def remote(self, **needs):
        def options(**shape):
            return SimpleNamespace(remote=lambda: self.ask(SimpleNamespace(**shape)))

        self.needs = needs
        return lambda _: SimpleNamespace(remote=self.hire, options=options)

    def ask(self, task):
        self.waiting.append(task)
        return task

    def cancel(self, task):
        self.waiting.remove(task)

    def hire(self):
        worker, number = actor.Worker(), self.hired
        self.hired += 1

        def method(name):
            return SimpleNamespace(remote=lambda *given: Call(worker, number, name, given))

        return SimpleNamespace(**{n: method(n) for n in ("load", "check", "sit_out", "perform")})

    def wait(self, calls, timeout, num_returns=None):
        if num_returns:
            return [], list(calls)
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


class Autoscaled(SimulatedRay):
    """Adds the first of its spare nodes that suits a waiting task, once `ready` says so."""

    def __init__(self, head, spare, ready=lambda _: True):
        super().__init__(head, self.note)
        self.spare, self.ready, self.added, self.jobs = spare, ready, [], []
        self.devices, self.gpus = {}, {}

    def nodes(self):
        for task in self.waiting if self.ready(self) else ():
            fit = [n for n in self.spare if n["CPU"] >= task.num_cpus and n["GPU"] >= task.num_gpus]
            if fit:
                self.spare.remove(fit[0])
                self.added.append(fit[0])
        return [*super().nodes(), *({"Alive": True, "Resources": n} for n in self.added)]

    def hire(self):
        self.gpus[self.hired] = self.needs["num_gpus"]
        return super().hire()

    def note(self, call):
        if call.name == "load":
            setup, threads = call.given
            self.devices[call.number] = setup.device
            call.given = replace(setup, device="cpu"), threads
        counted = [key for key in call.keys if key.startswith(("train", "score"))]
        self.jobs += [(self.devices[call.number], self.gpus[call.number]) for _ in counted]


class Call:
    def __init__(self, worker, number, name, given):
        self.worker, self.number, self.name, self.given = worker, number, name, given
        self.keys = [job.key for job, _ in given[0]] if name == "perform" else []
        self.trains = any(key.startswith("train") for key in self.keys)


def die():
    raise exceptions.RayActorError


@pytest.fixture
def run(tiny, colours, tmp_path, monkeypatch):
    def on(ray, **placement):
        (tmp_path / "study.toml").write_text('tasks = ["colours.jsonl"]')
        for module in (pool, actor):
            monkeypatch.setattr(module, "ray", ray)
        monkeypatch.setattr(pool, "_POLL_SECONDS", 0)
        monkeypatch.setattr(workers, "connected", lambda *_, **__: monkeypatch.context())
        monkeypatch.setattr(actor.torch, "set_num_threads", lambda _: None)
        options = {"model": tiny, "settings": FAST, "ray": "simulated", "threads": 1}
        return run_study(tmp_path / "study.toml", tmp_path / "out", **options | placement)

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


def test_jobs_are_dealt_in_groups_and_a_killer_is_singled_out(run, tmp_path):
    def fault(call):
        sizes.extend([len(call.keys)] * bool(call.keys))
        return call.trains and die()

    sizes = []
    with pytest.raises(TrainingError, match=r"1 job.*died 3 times"):
        run(SimulatedRay(1, fault), settings=FAST | {"group_size": 16})
    assert (sizes, read_study(tmp_path / "out").missing) == ([3, 1, 1, 1, 1], 1)


def test_a_worker_that_failed_a_job_is_replaced(run, tmp_path):
    def fault(call):
        return dict.fromkeys(call.keys, Failure("CUDA error")) if call.number == 0 else None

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


@pytest.mark.parametrize(
    ("device", "spare", "expected"),
    [
        ("auto", [PLAIN], ON_CPU),
        ("auto", [WITH_GPU], ON_GPU),
        ("auto", [PLAIN, WITH_GPU], ON_GPU),
        ("cuda", [PLAIN, WITH_GPU], ON_GPU),
        ("cpu", [WITH_GPU], ON_CPU),
    ],
)
def test_an_autoscaling_cluster_with_no_nodes_gets_work(run, device, spare, expected):
    ray = Autoscaled(0, [*spare])
    assert run(ray, device=device, threads=None).missing == 0
    assert (ray.jobs, ray.waiting) == ([expected] * JOBS, [])


def test_work_moves_from_the_heads_cores_to_a_gpu_that_comes_late(run):
    ray = Autoscaled(2, [WITH_GPU], ready=lambda ray: ray.jobs)
    assert run(ray).missing == 0
    assert ray.jobs == [ON_CPU] + [ON_GPU] * (JOBS - 1)


def test_a_job_that_is_running_when_a_gpu_joins_goes_on_there_from_its_checkpoint(run):
    def note(call):
        if call.trains:
            sent.append((ray.devices[call.number], call.given[0][0][1] is not None))
        ray.note(call)

    ray, sent = Autoscaled(1, [WITH_GPU], ready=lambda _: sent), []
    ray.fault = note
    assert run(ray, checkpoint_seconds=1e-9).missing == 0
    assert sent[0] == ("cpu", False)
    assert set(sent[1:]) == {("cuda", True)}


@pytest.mark.parametrize("device", ["auto", "cuda"])
def test_a_gpu_that_fails_its_trial_gets_no_job(run, monkeypatch, caplog, device):
    def note(call):  # Here the worker is left its own device.
        given = call.given
        ray.note(call)
        call.given = given

    monkeypatch.setattr(actor, "device_fault", lambda _: "its gradient differs")
    ray = Autoscaled(1, [WITH_GPU])
    ray.fault = note
    if device == "cuda":
        with pytest.raises(InputError, match=r"No worker could load.*its gradient differs"):
            run(ray, device=device)
    else:
        assert run(ray, device=device).missing == 0
        assert (ray.jobs, ray.waiting) == ([ON_CPU] * JOBS, [])
        assert "its gradient differs" in caplog.text


@pytest.mark.skipif(not torch.cpu.get_capabilities().get("avx2"), reason="needs AVX2")
def test_int8_stays_on_cpus_beside_a_gpu(run, tiny_folder):
    ray = Autoscaled(0, [WITH_GPU])
    assert run(ray, model=load_model(tiny_folder, device="cpu", precision="int8")).missing == 0
    assert ray.jobs == [ON_CPU] * JOBS


@pytest.mark.parametrize(("workers", "least", "most"), [(1, 1, 1), (3, 3, 3), (None, 2, 2 * JOBS)])
def test_a_busy_cluster_grows_within_bounds(run, workers, least, most):
    ray = Autoscaled(0, [PLAIN] * 50)
    run(ray, device="cpu", workers=workers)
    assert least <= len(ray.added) <= most
