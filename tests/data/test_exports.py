"""Other tools' exports read rightly, or are refused with flags that work when pasted."""

import csv
import json
import re
import shlex

import pytest

from promptgraft import InputError, check, load_task
from promptgraft.cli.flags import columns_from
from promptgraft.studies.inputs import read_inputs
from promptgraft.studies.study_file import read_study_file

PLACES = {"oar": "boathouse", "kite": "loft", "rake": "shed"}
FACTS = [
    (f"Where is the {thing}?", f"Since the spring fair the {thing} has been in the {place}.", place)
    for thing, place in PLACES.items()
]


def user(content):
    return {"role": "user", "content": content}


def assistant(content, **marks):
    return {"role": "assistant", "content": content, **marks}


def offsets(context, answer, start="start", end="end"):
    return {start: context.index(answer), end: context.index(answer) + len(answer)}


def studio_result(value, **marks):
    remark = {"value": {"text": ["or on the roof"]}, "from_name": "comment"}
    result = [remark, {"value": value, "from_name": "answer"}]
    return {"ground_truth": False, "result": result, **marks}


# Each makes a row from a question, a context and an answer. "roof" is never right.
WITH_CONTEXT = {
    "Label Studio, short": lambda q, c, a: {
        "question": q,
        "text": c,
        "answer": [{**offsets(c, a), "text": a, "labels": ["Answer"]}],
    },
    "Argilla 1": lambda q, c, a: {
        "question": q,
        "context": c,
        "answer": [{"value": "roof", "status": "discarded"}, {"value": a, "status": "submitted"}],
        "answer-suggestion": "roof",
    },
    "Argilla 2": lambda q, c, a: {
        "question": q,
        "context": c,
        "answer.responses": ["roof", a],
        "answer.responses.status": ["discarded", "submitted"],
        "answer.suggestion": "roof",
    },
    "doccano": lambda q, c, a: {
        "question": q,
        "text": c,
        "label": [[*offsets(c, a).values(), "ANSWER"]],
    },
    "Haystack": lambda q, c, a: {
        "query": q,
        "document": {"content": c, "id": "d"},
        "answer": {"answer": a, "context": c},
        "is_correct_answer": True,
    },
    "RAGAS 0.1": lambda q, c, a: {
        "question": q,
        "contexts": [c],
        "answer": "roof",
        "ground_truth": a,
    },
    "RAGAS 0.2": lambda q, c, a: {
        "user_input": q,
        "retrieved_contexts": [c],
        "response": "roof",
        "reference": a,
    },
    "DeepEval": lambda q, c, a: {
        "input": q,
        "actual_output": "roof",
        "expected_output": a,
        "context": None,
        "retrieval_context": [c],
    },
    "promptfoo": lambda q, c, a: {"question": q, "context": c, "__expected": f"icontains: {a}"},
    "a passage with its questions": lambda q, c, a: {
        "article": c,
        "questions": [{"question": q, "writer_label": "roof", "gold_label": a}],
    },
    "Alpaca": lambda q, c, a: {"instruction": q, "input": c, "output": a, "text": q + c + a},
}
WITHOUT_CONTEXT = {
    "OpenAI": lambda q, c, a: {
        "messages": [{"role": "system", "content": "Be brief."}, user(q), assistant(a)]
    },
    "OpenAI, in parts": lambda q, c, a: {
        "messages": [user([{"type": "text", "text": q}]), assistant(a)]
    },
    "OpenAI, preferences": lambda q, c, a: {
        "input": {"messages": [user(q)]},
        "preferred_output": [assistant(a)],
        "non_preferred_output": [assistant("roof")],
    },
    "OpenAI, evals": lambda q, c, a: {"input": [user(q)], "ideal": [a]},
    **{
        f"{reference} beside {output}": lambda q, c, a, r=reference, o=output: {
            "input": q,
            o: "roof",
            r: a,
        }
        for reference in ("ideal", "reference", "expected")
        for output in ("output", "completion", "response")
    },
    "Bedrock": lambda q, c, a: {
        "prompt": q,
        "referenceResponse": a,
        "modelResponses": [{"response": "roof"}],
    },
    "Bedrock, RAG": lambda q, c, a: {
        "conversationTurns": [
            {
                "prompt": {"content": [{"text": q}]},
                "referenceResponses": [{"content": [{"text": a}]}],
                "output": {"text": "roof"},
            }
        ]
    },
    "ShareGPT": lambda q, c, a: {
        "conversations": [{"from": "human", "value": q}, {"from": "gpt", "value": a}]
    },
    "DPO": lambda q, c, a: {
        "prompt": q,
        "chosen": [user(q), assistant(a)],
        "rejected": [user(q), assistant("roof")],
    },
    "AI2": lambda q, c, a: {
        "question": {
            "stem": q,
            "choices": [{"text": "roof", "label": "A"}, {"text": a, "label": "B"}],
        },
        "answerKey": "B",
    },
    "AGIEval": lambda q, c, a: {
        "question": q,
        "options": ["roof", a],
        "answer": None,
        "label": "B",
    },
}
NEEDING_FLAGS = {
    "Label Studio, full": lambda q, c, a: {
        "annotations": [
            studio_result({"text": "roof"}, was_cancelled=True),
            studio_result({**offsets(c, a), "text": a, "labels": ["Answer"]}),
        ],
        "predictions": [studio_result({"text": "roof"})],
        "data": {"text": c, "question": q},
    },
    "Argilla, records": lambda q, c, a: {
        "fields": {"question": q, "context": c},
        "suggestions": {"answer": {"value": "roof"}},
        "responses": {"answer": [{"value": "roof", "status": "discarded"}, {"value": a}]},
    },
    "doccano, entities": lambda q, c, a: {
        "question": q,
        "text": c,
        "entities": [{"label": "ANSWER", **offsets(c, a, "start_offset", "end_offset")}],
    },
    "Prodigy": lambda q, c, a: {
        "question": q,
        "text": c,
        "spans": [{**offsets(c, a), "label": "ANSWER"}],
        "answer": "accept",
    },
    "LangSmith": lambda q, c, a: {
        "inputs": {"question": q, "context": c},
        "outputs": {"answer": a},
    },
}


@pytest.fixture(params=["json", "json in csv", "python in csv"])
def save(request, tmp_path):
    def write(rows):
        path = tmp_path / f"rows.{request.param.split()[-1]}"
        if request.param == "json":
            path.write_text(json.dumps(rows))
            return path
        spell = json.dumps if request.param == "json in csv" else repr
        with path.open("w", newline="") as file:
            writer = csv.writer(file)
            writer.writerow(rows[0])
            for row in rows:
                writer.writerow(spell(c) if isinstance(c, list | dict) else c for c in row.values())
        return path

    return write


def facts(task):
    return [(row.question, row.context, *row.answers) for row in task.unsplit]


def pasted(error):
    """The options that the flags at the end of a message give."""
    words = shlex.split(re.search(r": (--\S+ .*)$", str(error.value))[1])
    columns = columns_from([word for word in words if "=" in word])
    return {"columns": columns, "no_header": "--no-header" in words}


@pytest.mark.parametrize("tool", [*WITH_CONTEXT, *WITHOUT_CONTEXT])
def test_exports_that_need_no_flags(save, tool):
    make = (WITH_CONTEXT | WITHOUT_CONTEXT)[tool]
    expected = [(q, c if tool in WITH_CONTEXT else "", a) for q, c, a in FACTS]
    assert facts(load_task(save([make(*fact) for fact in FACTS]))) == expected


@pytest.mark.parametrize("tool", NEEDING_FLAGS)
def test_a_refusal_gives_flags_that_work(save, tool):
    path = save([NEEDING_FLAGS[tool](*fact) for fact in FACTS])
    with pytest.raises(InputError) as error:
        load_task(path)
    assert facts(load_task(path, **pasted(error))) == FACTS


@pytest.mark.parametrize(
    ("fields", "shown"),
    [
        ({"reply": "roof"}, "reply = 'roof'"),
        ({"row": 7, "tag": "harbour"}, "row = '7', tag = 'harbour'"),
        ({"run": {"output": "roof"}}, "run.output = 'roof'"),
        ({"modelResponses": [{"answer": "roof"}]}, "modelResponses.answer = 'roof'"),
        ({"old": {"answer": "roof"}, "new": {"answer": "loft"}}, "'roof', new.answer = 'loft'"),
    ],
)
def test_where_no_name_settles_the_answer_the_columns_are_shown(save, fields, shown):
    with pytest.raises(InputError, match=f"question = 'Where is it.'.*{shown}$") as error:
        load_task(save([{"question": "Where is it?", **fields}]))
    assert "These flags" not in str(error.value)


def test_flags_are_tried_on_every_row_and_on_the_labels():
    def advice(last):
        rows = [{"data": {"question": "Which?", "options": ["x", "y"], "answer": "B"}}] * 150
        with pytest.raises(InputError) as error:
            load_task([*rows, {"data": rows[0]["data"] | {"answer": last}}])
        return str(error.value)

    assert advice("A").endswith("--column answer=data.answer --column choices=data.options")
    assert "These flags" not in advice("Z")


def test_a_reference_beside_an_answer_is_pointed_out():
    task = load_task([{"question": "Where?", "answer": "loft", "reference": "page 4"}])
    assert task.unsplit[0].answers == ("loft",)
    assert "--column answer=reference" in task.warnings[0]


@pytest.mark.parametrize(
    ("fields", "columns"),
    [
        ({"answer": "roof", "is_correct_answer": False}, {}),
        ({"answer": "roof", "status": "Rejected"}, {}),
        ({"answer": [{"value": "roof", "status": "draft"}]}, {}),
        ({"answer": {"value": "roof", "status": "discarded"}}, {"answer": "answer.value"}),
        ({"answer": [assistant("roof", weight=0)]}, {}),
        ({"completion": "roof", "label": False}, {"answer": "completion"}),
        ({"user_input": "roof", "answer": "reject"}, {"answer": "user_input"}),
    ],
)
def test_a_response_that_was_thrown_out_is_no_answer(fields, columns):
    name = next(iter(fields))
    kept = {"question": "Where is it?", name: {"value": "loft"}}
    task = load_task([kept, {"question": "And the oar?", **fields}], columns=columns)
    assert (facts(task), task.left_out) == ([("Where is it?", "", "loft")], 1)


@pytest.mark.parametrize(
    ("path", "context"),
    [
        ("ctxs.0.text", "One."),
        ("ctxs[-1].text", "Two."),
        ("ctxs.text", "One. Two."),
        ("ctxs", "A: One. B: Two."),
        ("hotpot", "A: One. More. B: Two."),
        ("facts", "Three. Four."),
        ("facts.1,ctxs.0.text", "Four. One."),
        (["lead", "facts"], "First. Three. Four."),
    ],
)
def test_paths_joins_and_lists(save, path, context):
    row = {
        "question": "Which?",
        "answer": "this",
        "lead": "First.",
        "facts": ["Three.", "Four."],
        "ctxs": [{"title": "A", "text": "One."}, {"title": "B", "text": "Two."}],
        "hotpot": [["A", ["One.", " More."]], ["B", ["Two."]]],
    }
    assert load_task(save([row]), columns={"context": path}).unsplit[0].context == context


@pytest.mark.parametrize("role", ["question", "context", "answer"])
def test_structure_never_becomes_text(save, role):
    row = {"question": "Which?", "context": "This one.", "answer": "this"}
    with pytest.raises(InputError, match=f"the {role} is .*not text"):
        load_task(save([row | {role: {"left": "a b", "right": "c d"}}]))


def test_printed_documents_give_their_text():
    cell = "[Document(page_content='One.', metadata={'page': 1}), Document(page_content='Two.')]"
    task = load_task([{"question": "Which?", "context": cell, "answer": "this"}])
    assert task.unsplit[0].context == "One. Two."


def test_a_list_of_numbers_is_pointed_out_with_a_way_to_keep_it_whole():
    task = load_task([{"question": "Which range?", "answer": "[2, 5]"}])
    assert task.unsplit[0].answers == ("2", "5")
    whole = task.warnings[0].rpartition("write it as ")[2]
    assert facts(load_task([{"question": "Q?", "answer": whole}])) == [("Q?", "", "[2, 5]")]


def test_a_path_that_leads_nowhere_is_refused(save):
    path = save([{"question": "Which?", "answer": "this", "ctxs": [{"text": "One."}]}])
    with pytest.raises(InputError, match=r"no row has anything at 'ctxs\.0\.txt'"):
        load_task(path, columns={"context": "ctxs.0.txt"})


def test_numbered_answers_are_options_only_beside_a_label(save):
    row = {"question": "Which?", "answer 1": "loft", "answer 2": "attic"}
    (accepted,) = load_task(save([row])).unsplit
    (chosen,) = load_task(save([row | {"label": "B"}])).unsplit
    assert (accepted.answers, accepted.choices) == (("loft", "attic"), ())
    assert (chosen.answers, chosen.choices) == (("attic",), ("loft", "attic"))


@pytest.fixture
def headerless(tmp_path):
    path = tmp_path / "quiz.csv"
    path.write_text("".join(f"{c} {q},roof,{a},well,yard,B\n" for q, c, a in FACTS))
    return path


def test_a_missing_header_is_noticed_and_no_row_is_lost(headerless):
    with pytest.raises(InputError, match="no header") as error:
        load_task(headerless)
    by_number = {"question": 1, "choices": [2, 3, 4, 5], "answer": 6}
    for options in (pasted(error), {"columns": by_number, "no_header": True}):
        rows = load_task(headerless, **options).unsplit
        assert [(row.choices, *row.answers) for row in rows] == [
            (("roof", place, "well", "yard"), place) for place in PLACES.values()
        ]


@pytest.mark.parametrize(
    "text",
    [
        "2+2,4\n3+3,6\n",
        "Capital of Peru,Lima\nCapital of Mali,Bamako\n",
        "who rows the old ferry\t['Ann', 'A. Lee']\nwho keeps the old lock\t['Bo']\n",
    ],
)
def test_short_rows_are_not_taken_for_a_header(tmp_path, text):
    (tmp_path / "a.csv").write_text(text)
    with pytest.raises(InputError, match="no header") as error:
        load_task(tmp_path / "a.csv")
    assert len(load_task(tmp_path / "a.csv", **pasted(error)).unsplit) == 2


@pytest.mark.parametrize("row", ["{q},{a},harbour", "{a},{q}", "1,{q}"])
def test_columns_without_names_are_shown_and_not_guessed(tmp_path, row):
    (tmp_path / "a.csv").write_text("\n".join(row.format(q=q, a=a) for q, _, a in FACTS))
    with pytest.raises(InputError, match=r"no header.*answer=NUMBER.* = 'Where is the oar\?'"):
        load_task(tmp_path / "a.csv")


def test_commands_and_studies_take_columns_by_number(cli, headerless, tiny_folder, tmp_path):
    flags = ["--no-header", "--column", "question=1", "--column", "choices=2,3,4,5"]
    flags += ["--model", tiny_folder, "--json"]
    checked = cli("check", headerless, "--column", "answer=6", *flags).json
    assert [row["answers"] for row in checked["preview"]] == [[p] for p in PLACES.values()]
    assert len(cli("ask", "--file", headerless, *flags).json["answers"]) == len(FACTS)
    (tmp_path / "study.toml").write_text(
        '[tasks.quiz]\ndata = "quiz.csv"\nno_header = true\n'
        "columns = { question = 1, choices = [2, 3, 4, 5], answer = 6 }\n"
    )
    study = read_study_file(tmp_path / "study.toml", settings={}, limit=None, replacements={})
    tasks, _ = read_inputs(study)
    assert [row.answers[0] for row in tasks["quiz"].unsplit] == list(PLACES.values())


QUAC_TURNS = [("Where is the oar?", "boathouse"), ("Why?", "the spring fair")]


@pytest.mark.parametrize(
    ("row", "warning"),
    [
        (
            {
                "context": FACTS[0][1],
                "qas": [{"question": q, "answers": [a], "followup": "y"} for q, a in QUAC_TURNS],
            },
            r"turns of a dialogue.*'Why\?' stands without.*--column context=history,context",
        ),
        (
            {"messages": [turn for q, a in QUAC_TURNS for turn in (user(q), assistant(a))]},
            r"turns of a dialogue.*'Why\?'",
        ),
        (
            {"question": "How many oars?", "answer": "Two boats take 2*2 = 4 oars.\n#### 4"},
            'worked solutions, whose result follows "####"',
        ),
        (
            {"question": "Which float?", "options": ["cork", "lead", "oak"], "label": ["A", "C"]},
            "several right options. Any one of them scores",
        ),
    ],
)
def test_the_audit_warns_of_rows_that_are_no_plain_questions(tiny, row, warning):
    assert sum(bool(re.search(warning, w)) for w in check([row], model=tiny).warnings) == 1


def test_a_dialogues_history_can_be_its_context():
    chat = {"messages": [turn for q, a in QUAC_TURNS for turn in (user(q), assistant(a))]}
    task = load_task([chat], columns={"context": "history"})
    assert [row.context for row in task.unsplit] == ["", "Where is the oar? boathouse"]
    assert not task.warnings
