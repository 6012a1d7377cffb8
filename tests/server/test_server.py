"""Against a real server on a loopback port, which each test here has started."""

import json
import shutil
import signal
import socket
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest
from huggingface_hub import InferenceClient
from huggingface_hub.errors import BadRequestError
from prometheus_client.parser import text_string_to_metric_families
from served import LONG, ROWS, as_ask_gives, eventually, questions_for, serving

from promptgraft.server.access import KEY_VARIABLE, MOST_BYTES

KEY = "a-key-for-tests"
ROW = {"prompt": "colours", "question": ROWS[0]["question"], "context": ROWS[0]["context"]}
CHAT = {"model": "sheet", "messages": [{"role": "user", "content": ROWS[0]["context"]}]}


def metric(server, name, **labels):
    families = text_string_to_metric_families(server.call("/metrics")[1])
    samples = (one for family in families for one in family.samples if one.name == name)
    return sum(one.value for one in samples if labels.items() <= one.labels.items())


@pytest.fixture(scope="module")
def server(prompt_folder, tmp_path_factory):
    folder = shutil.copytree(prompt_folder, tmp_path_factory.mktemp("served") / "prompts")
    with serving(folder, folder.parent / "log", KEY) as running:
        yield running


@pytest.fixture
def chat(server):
    with openai.OpenAI(base_url=f"{server.url}/v1", api_key=KEY, max_retries=0) as client:
        yield client


def test_answers_under_load_are_those_of_ask(server, tiny, other_model):
    models = dict.fromkeys(["colours", "choices", "unsure", "sheet"], tiny)
    models["decoder"] = other_model("llama")
    asked = [one | {"prompt": name} for name in models for one in questions_for(name)]
    wanted = [one for item in models.items() for one in as_ask_gives(server.folder, *item)]
    before = metric(server, "promptgraft_answers_total", prompt="sheet")
    with ThreadPoolExecutor(16) as pool:
        singly = [body for _, body in pool.map(lambda one: server.call("/answer", one), asked)]
    for found in (singly, server.call("/answer", asked)[1]):
        assert found == [
            {
                "answer": one.answer,
                "confidence": pytest.approx(one.confidence, rel=1e-3),
                "span": one.span and [*one.span],
            }
            for one in wanted
        ]
    assert metric(server, "promptgraft_answers_total", prompt="sheet") == before + 24
    assert metric(server, "promptgraft_request_seconds_count", route="/answer") > len(asked)
    assert server.call("/answer", []) == (200, [])
    assert (
        "Trained with contexts" in server.call("/answer", ROW | {"context": None})[1]["warnings"][0]
    )


def test_the_hugging_face_client(server):
    client = InferenceClient(f"{server.url}/models/colours", token=KEY)
    wanted, found = (
        server.call("/answer", ROW)[1],
        client.question_answering(ROW["question"], ROW["context"], top_k=1),
    )
    assert (found.answer, found.score) == (wanted["answer"], pytest.approx(wanted["confidence"]))
    assert [found.start, found.end] == (wanted["span"] or [0, 0])
    for parameter in ({"top_k": 3}, {"doc_stride": 8}, {"handle_impossible_answer": True}):
        with pytest.raises(BadRequestError, match=next(iter(parameter))):
            client.question_answering(ROW["question"], ROW["context"], **parameter)


def test_a_use_that_was_never_scored_is_named(server):
    (warning,) = server.call("/answer", ROW | {"prompt": "sheet"})[1]["warnings"]
    assert "only with the question" in warning
    with_choices = {"prompt": "sheet", "context": "red", "choices": ["a", "b"]}
    assert "its own labels" in server.call("/answer", with_choices)[1]["warnings"][-1]
    client = InferenceClient(f"{server.url}/models/sheet", token=KEY)
    assert client.question_answering("", "red").answer in ("is_red", "other")
    with pytest.raises(BadRequestError, match="has its own question"):
        client.question_answering("Which?", "red")


def test_the_openai_client(server, chat):
    assert "sheet" in [one.id for one in chat.models.list()]
    label = server.call("/answer", {"prompt": "sheet", "context": ROW["context"]})[1]["answer"]
    assert label in ("is_red", "other")
    parts = [{"type": "text", "text": ROW["context"]}]
    messages = [{"role": "user", "content": "Earlier."}, {"role": "user", "content": parts}]
    whole = chat.chat.completions.create(model="sheet", messages=messages, temperature=0, seed=1)
    assert (whole.choices[0].message.content, whole.choices[0].finish_reason) == (label, "stop")
    assert whole.usage.prompt_tokens > whole.usage.completion_tokens > 2
    first, last = chat.chat.completions.create(
        **CHAT, stream=True, stream_options={"include_usage": True}
    )
    assert (first.choices[0].delta.content, last.usage) == (label, whole.usage)
    (cut,) = chat.chat.completions.create(**CHAT, max_tokens=2).choices
    assert cut.finish_reason == "length"
    assert label.startswith(cut.message.content)
    assert cut.message.content != label
    (read,) = chat.chat.completions.create(
        model="colours",
        messages=[{"role": "user", "content": ROW["question"]}],
        extra_body={"context": ROW["context"]},
    ).choices
    assert read.confidence == pytest.approx(server.call("/answer", ROW)[1]["confidence"])
    with pytest.raises(openai.NotFoundError, match="Did you mean 'sheet'"):
        chat.chat.completions.create(**CHAT | {"model": "shet"})


@pytest.mark.parametrize(
    "parameter",
    [
        {"temperature": 0.7},
        {"n": 2},
        {"logprobs": True},
        {"stop": ["."]},
        {"max_tokens": 0},
        {"response_format": {"type": "json_object"}},
        {"reasoning_effort": "low"},
        {"messages": [{"role": "system", "content": "Be brief."}]},
        {"messages": [{"role": "user", "content": [{"type": "image_url", "image_url": {}}]}]},
    ],
)
def test_a_parameter_that_cannot_be_honoured_is_refused_by_name(chat, parameter):
    with pytest.raises(openai.BadRequestError) as refused:
        chat.chat.completions.create(**CHAT | parameter)
    assert [refused.value.param] == [*parameter]


@pytest.mark.parametrize(
    ("body", "status", "cause"),
    [
        (b"{", 400, "not JSON"),
        (b'{"question": "\xff"}', 400, "not JSON"),
        (b"[" * 100_000, 400, "not JSON"),
        ("A text", 400, "Give an object"),
        (ROW | {"prompt": "colour"}, 404, "Did you mean 'colours'"),
        (ROW | {"prompt": None}, 400, "Name the prompt"),
        (ROW | {"prompt": ["colours"]}, 400, "name as text"),
        (ROW | {"contxt": ""}, 400, "Did you mean 'context'"),
        (ROW | {"question": " "}, 400, "blank"),
        (ROW | {"question": {"a": 1}}, 400, "not text"),
        (ROW | {"question": "\ud800"}, 400, "Unicode pair"),
        (ROW | {"question": "a " * 5000}, 400, "Shorten its question"),
        (ROW | {"question": "a " * 250}, 400, "Send a long text as the context"),
        (ROW | {"question": "a " * 450, "context": ""}, 400, "Send a long text as the context"),
        (ROW | {"choices": "red"}, 400, "two choices or more"),
        (ROW | {"choices": {"a": 1, "b": 2}}, 400, "list of texts"),
        (ROW | {"choices": [*map(str, range(201))]}, 400, "at most 200"),
        ([ROW, ROW | {"question": ""}], 400, "Question 2: "),
        ([ROW] * 1001, 413, "at most 1,000"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_request_names_its_cause(server, body, status, cause):
    found, reply = server.call("/answer", body)
    assert (found, cause in reply["error"]) == (status, True), reply


def test_a_json_file_with_a_byte_order_mark_is_read(server):
    for encoding in ("utf-8-sig", "utf-16"):
        assert server.call("/answer", json.dumps(ROW).encode(encoding)) == server.call(
            "/answer", ROW
        )


def test_a_large_body_is_refused_before_it_is_sent(server):
    assert server.call("/answer", b"", **{"Content-Length": str(MOST_BYTES + 1)})[0] == 413
    chunk = b" " * (MOST_BYTES + 1)
    chunked = b"%x\r\n%s\r\n0\r\n\r\n" % (len(chunk), chunk)
    assert server.call("/answer", chunked, **{"Transfer-Encoding": "chunked"})[0] == 413


def test_who_may_ask(server):
    for path in ("/prompts", "/metrics", "/v1/models", "/absent"):
        assert server.call(path, Authorization="Bearer wröng")[0] == 401
    assert server.call("/health", Authorization="") == (200, {"status": "ready"})
    assert (server.call("/absent")[0], server.call("/answer")[0]) == (404, 405)
    for name, status in {
        "localhost:1": 200,
        "[::1]:1": 200,
        "localhost.test": 403,
        "[": 403,
    }.items():
        assert server.call("/health", Host=name)[0] == status
        assert server.call("/answer", ROW, Origin=f"http://{name}")[0] == status


def test_a_new_file_is_served_and_a_damaged_one_is_not(server):
    def listed():
        return {one["name"]: one for one in server.call("/prompts")[1]["prompts"]}

    path = server.folder / "new one.safetensors"
    shutil.copy(server.folder / "sheet.safetensors", path)
    eventually(lambda: "new one" in listed())
    assert listed()["new one"] == listed()["sheet"] | {"name": "new one"}
    assert (listed()["sheet"]["labels"], listed()["sheet"]["model"]) == (["is_red", "other"], None)
    path.write_bytes(path.read_bytes()[:200])
    eventually(lambda: listed()["new one"]["stale"])
    assert server.call("/models/new%20one", {"inputs": {"context": "red"}})[0] == 200


def test_sigterm_finishes_what_was_accepted_and_no_text_is_logged(prompt_folder, tmp_path):
    with serving(prompt_folder, tmp_path / "log") as server, ThreadPoolExecutor() as pool:
        for bad in (
            {"context": ["quokka"]},
            {"prompt": "quokka"},
            {"choices": ["quokkä", "quokkö"]},
        ):
            assert server.call("/answer?quokka", ROW | bad)[0] in (400, 404)
        reply = pool.submit(server.call, "/answer", [ROW | {"context": f"quokka {LONG}"}] * 40)
        eventually(lambda: reply.done() or metric(server, "promptgraft_waiting_questions"))
        assert not reply.done()
        server.process.send_signal(signal.SIGTERM)
        status, answers = reply.result()
        assert (status, len(answers), server.process.wait(120)) == (200, 40, 0)
        assert "quokk" not in server.log.read_text() + server.process.stdout.read()


def test_an_address_that_cannot_be_used_is_refused_before_any_model_loads(cli, monkeypatch):
    monkeypatch.delenv(KEY_VARIABLE, raising=False)
    result = cli("serve", "absent", "--host", "0.0.0.0")
    assert (result.code, KEY_VARIABLE in result.err) == (2, True)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        result = cli("serve", "absent", "--port", taken.getsockname()[1])
    assert (result.code, "another --port" in result.err) == (2, True)
