"""Files as people save them give the right examples, or a message that names the cause."""

import csv
import datetime
import gzip
import io
import json
import re
import tracemalloc
from zipfile import ZipFile

import datasets
import numpy as np
import openpyxl
import pandas
import polars
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from promptgraft import InputError, load_task

ROWS = [
    {"question": "Which allergens?", "context": "Allergens: None.", "answer": "None"},
    {"question": "Which region?", "context": 'Code "NA", north; far.', "answer": "NA"},
    {"question": "Which locker?", "context": "Café,\nlocker 007.", "answer": "007"},
    {"question": "What price?", "context": "It is 1.50.", "answer": "1.50"},
    {"question": "What value?", "context": "It is null.", "answer": "null"},
]


def as_rows(task):
    return [
        {"question": e.question, "context": e.context, "answer": e.answers[0]} for e in task.unsplit
    ]


def answers(task):
    return [example.answers for example in task.unsplit]


def delimited(rows=ROWS, header=("question", "context", "answer"), **dialect):
    text = io.StringIO()
    csv.writer(text, **dialect).writerows([header, *(row.values() for row in rows)])
    return text.getvalue()


def workbook(path, rows, edit=lambda sheet: None):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    edit(book.active)
    book.save(path)
    return path


@pytest.fixture
def load(tmp_path):
    def write_and_load(name, content, **options):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return load_task(tmp_path / name, **options)

    return write_and_load


LINES = "".join(json.dumps(row) + "\n" for row in ROWS)
SAVED = {
    "plain.csv": delimited(),
    "UPPER.CSV": delimited(header=(" QUESTION ", "Passage", "Correct Answer")),
    "semicolons.csv": "\ufeffQuestions;;\r\n;;\r\n" + delimited(delimiter=";") + ";;\r\n",
    "hint.csv": "sep=;\n" + delimited(delimiter=";"),
    "settings.csv": "#source: the office\n#separator:Comma\n" + delimited(),
    "remarks.csv": delimited(header=("Question - be brief", "Context (optional)", "Answer(s)")),
    "old-mac.csv": delimited(lineterminator="\r", quoting=csv.QUOTE_ALL),
    "joined.csv": delimited(ROWS[:2]) + delimited(ROWS[2:]),
    "index.csv": pandas.DataFrame(ROWS).assign(notes="x").to_csv(),
    "pasted.csv": delimited().replace(" ", "\N{NO-BREAK SPACE}"),
    "tabs.tsv": delimited(delimiter="\t"),
    "lines.jsonl": "\ufeff" + LINES.replace("\n", "\r\n\r\n"),
    "lines.json": LINES,
    "lines.jsonl.gz": gzip.compress(LINES.encode()),
    "list.json": json.dumps(ROWS, indent=2),
    "wrapped.json": json.dumps({"version": 1, "data": ROWS}),
    "quiz.json": json.dumps({"id": "quiz", "questions": ROWS}),
    "by-id.json": json.dumps(dict(enumerate(ROWS))),
    "columns.json": pandas.DataFrame(ROWS).to_json(),
    "table.parquet": pandas.DataFrame(ROWS).to_parquet(),
}


@pytest.mark.parametrize("name", SAVED)
def test_every_way_of_saving_gives_the_same_text(load, name):
    assert as_rows(load(name, SAVED[name])) == ROWS


@pytest.mark.parametrize(
    "convert", [list, iter, pandas.DataFrame, polars.DataFrame, datasets.Dataset.from_list]
)
def test_rows_in_memory(convert):
    assert as_rows(load_task(convert(ROWS))) == ROWS


def test_data_frame_with_missing_values_and_arrays():
    frame = pandas.DataFrame({"question": ["a?", "b?", "c?"], "answer": [1999, None, 2.5]})
    assert answers(load_task(frame)) == [("1999",), ("2.5",)]
    frame = datasets.Dataset.from_list([{"question": "a?", "answers": ["x", "y"]}]).to_pandas()
    assert answers(load_task(frame)) == [("x", "y")]


@pytest.mark.parametrize(
    ("value", "texts"),
    [
        (np.int64(7), ("7",)),
        (np.float32(2.3), ("2.3",)),
        (np.str_("x"), ("x",)),
        (("x", "y"), ("x", "y")),
        (np.array(["x", "y"]), ("x", "y")),
        (["x", float("nan")], ("x",)),
        (datetime.date(2020, 1, 2), ("2020-01-02",)),
        (pandas.Timestamp("2020-01-02"), ("2020-01-02",)),
        (np.datetime64("2020-01-02T03:04:05", "ns"), ("2020-01-02 03:04:05",)),
    ],
)
def test_values_in_memory_read_as_they_would_in_a_file(value, texts):
    missing = (float("nan"), np.float32("nan"), pandas.NA, pandas.NaT, np.datetime64("NaT"))
    rows = [
        {"question": "q?", "context": gap, "answer": a} for gap in missing for a in (value, gap)
    ]
    read = [(example.context, example.answers) for example in load_task(rows).unsplit]
    assert read == [("", texts)] * len(missing)


def test_a_class_label_reads_as_its_name(tmp_path):
    rows = datasets.Dataset.from_list([{"question": f"{n}?", "label": n} for n in (1, 0, -1, 2)])
    rows = rows.cast_column("label", datasets.ClassLabel(names=["red", "green", "blue"]))
    rows.to_parquet(tmp_path / "a.parquet")
    for data in (rows, tmp_path / "a.parquet"):
        assert answers(load_task(data)) == [("green",), ("red",), ("blue",)]


@pytest.mark.parametrize("written", ["a b\nc", "a\xa0b c ", " \r\n a\r\nb\r\n\r\nc\r\n"])
def test_a_span_of_the_context_is_found_in_the_text_as_written(written):
    (example,) = load_task([{"question": "q?", "context": written, "answer": "b"}]).unsplit
    for first, last in ("aa", "ab", "bb", "bc", "cc"):
        span = example.asked.span_as_written(
            example.context.index(first), example.context.index(last) + 1
        )
        assert span == (written.index(first), written.index(last) + 1)


def test_a_gzip_file_that_unpacks_too_far_is_refused_without_being_kept(tmp_path):
    (tmp_path / "a.jsonl.gz").write_bytes(gzip.compress(b" " * 2**20) * 3000)
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match="unpacks past the limit"):
            load_task(tmp_path / "a.jsonl.gz")
        assert tracemalloc.get_traced_memory()[1] < 2**24
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("name", ["a.csv", "a.tsv", "a.jsonl", "a.json", "a.parquet", "a.xlsx"])
def test_a_huge_cell_is_refused_with_few_copies_of_it(tmp_path, name):
    huge, path = "a, b; c " * 3_000_000, tmp_path / name
    rows = [{"question": "Which?", "context": huge, "answer": "x"}]
    if name == "a.parquet":
        pandas.DataFrame(rows).to_parquet(path)
    elif name == "a.xlsx":  # openpyxl would cut the cell.
        small = workbook(tmp_path / "b.xlsx", [list(rows[0]), ["Which?", "HUGE", "x"]])
        with ZipFile(small) as old, ZipFile(path, "w") as new:
            for part in old.namelist():
                new.writestr(part, old.read(part).replace(b"HUGE", 2 * huge.encode()))
    elif "json" in name:
        path.write_text(json.dumps(rows if name == "a.json" else rows[0]))
    else:
        path.write_text(delimited(rows, delimiter="," if name == "a.csv" else "\t"))
    limit = csv.field_size_limit()
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match="over 2,000,000 characters"):
            load_task(path)
        assert tracemalloc.get_traced_memory()[1] < 4 * len(huge)
    finally:
        tracemalloc.stop()
    assert csv.field_size_limit() == limit


cell_text = st.text(st.characters(codec="utf-8", exclude_characters="\r\0[\xa0"), min_size=1)
cell_text = cell_text.map(str.strip).filter(bool)


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.lists(st.tuples(cell_text, cell_text), min_size=1, max_size=4), st.sampled_from(",;\t"))
def test_any_text_survives_a_csv_file(tmp_path_factory, pairs, separator):
    rows = [{"question": q, "context": c, "answer": f"x{c}"} for q, c in pairs]
    path = tmp_path_factory.mktemp("csv") / "rows.csv"
    path.write_bytes(delimited(rows, delimiter=separator).encode())
    assert as_rows(load_task(path, answer_format="freeform")) == rows


def test_json_numbers_keep_their_digits(load):
    text = '{"question": "a?", "answer": 1.50}\n{"question": "b?", "answers": [1999, "x\u2028y"]}'
    assert answers(load("a.jsonl", text)) == [("1.50",), ("1999", "x\u2028y")]


@pytest.mark.parametrize(
    "cell", ['["a b", "c"]', "['a b', 'c']", "['a b' 'c']", "{'text': ['a b', 'c'], 'at': [1, 2]}"]
)
def test_a_column_of_printed_lists_holds_several_answers(load, cell):
    text = delimited([{"question": "q?", "answers": cell}], header=("question", "answers"))
    assert answers(load("a.csv", text)) == [("a b", "c")]


def test_one_answer_that_looks_like_a_list_stays_text(load):
    assert answers(load("a.csv", "question,answer\na?,['x']\nb?,y\n")) == [("['x']",), ("y",)]


def test_a_plain_cell_among_lists_is_one_answer(load):
    text = "question,answers\na?,['x']\nb?,['y']\nc?,"
    assert answers(load("a.csv", text + "z")) == [("x",), ("y",), ("z",)]
    assert answers(load("a.csv", text + "[1999]"))[2] == ("1999",)
    with pytest.raises(InputError, match=r"line 4: .*is not a whole one"):
        load("a.csv", text + "['z")


def test_excels_separator_hint_is_no_row_of_a_file_without_a_header(load):
    options = {"no_header": True, "columns": {"question": 1, "answer": 2}}
    assert answers(load("a.csv", "sep=;\na?;x\nb?;y\n", **options)) == [("x",), ("y",)]


def test_stray_quotes_in_a_tsv_file_are_text(load):
    text = 'question\tanswer\n"Hamlet" is by?\t"open\nHow long?\t12"\n"a ""b"""\tc\n'
    rows = [(e.question, *e.answers) for e in load("a.tsv", text).unsplit]
    assert rows == [('"Hamlet" is by?', '"open'), ("How long?", '12"'), ('a "b"', "c")]


def test_a_float32_keeps_its_short_form(load):
    frame = pandas.DataFrame({"question": ["q?"], "answer": pandas.array([2.3], "float32")})
    assert answers(load("a.parquet", frame.to_parquet())) == [("2.3",)]


@pytest.mark.parametrize(
    ("header", "doubt"),
    [("response,label", "'label' was taken as the answer"), ("answer,text", "as the context")],
)
def test_a_vague_column_name_is_pointed_out(load, header, doubt):
    assert doubt in load("a.csv", f"question,{header}\nq?,x,y\n").warnings[0]


@pytest.mark.parametrize(
    ("value", "style", "shown"),
    [
        (0.00005, "General", "0.00005"),
        (1234.5, '"$"#,##0.00_);[Red]("$"#,##0.00)', "$1,234.50"),
        ("two_x000D_\nlines", "General", "two\nlines"),
    ],
)
def test_workbook_formats_and_escapes(tmp_path, value, style, shown):
    def edit(sheet):
        sheet["B2"].number_format = style

    path = workbook(tmp_path / "a.xlsx", [["question", "answer"], ["q?", value]], edit)
    assert answers(load_task(path)) == [(shown,)]


def test_workbook_cells_read_as_shown(tmp_path):
    def edit(sheet):
        for row, style in enumerate(["000", "0.00", "0%", "General", "yyyy-mm-dd"], start=3):
            sheet.cell(row, 3).number_format = style
        sheet.merge_cells("B3:B4")

    values = [7, 1.5, 0.25, 1999, datetime.date(2020, 1, 2)]
    rows = [["Title"], ["Question", "Context", "Answer"]]
    rows += [[f"q{i}?", f"c{i}", value] for i, value in enumerate(values)]
    task = load_task(workbook(tmp_path / "a.xlsx", rows, edit))
    assert answers(task) == [("007",), ("1.50",), ("25%",), ("1999",), ("2020-01-02",)]
    assert [example.context for example in task.unsplit[:3]] == ["c0", "c0", "c2"]


def test_workbook_date_is_refused_only_in_a_used_column(tmp_path):
    def edit(sheet):
        sheet["C2"].number_format = "mm-dd-yy"

    rows = [["question", "answer", "added"], ["When?", "May", datetime.date(2020, 1, 2)]]
    path = workbook(tmp_path / "a.xlsx", rows, edit)
    assert answers(load_task(path)) == [("May",)]
    with pytest.raises(InputError, match=r"row 2: cell C2.*as text"):
        load_task(path, columns={"answer": "added"})


def test_a_formula_reads_as_its_saved_result_and_is_refused_without_one(tmp_path):
    rows = [["question", "answer"], ["a?", '="x"'], ["b?", '=""']]
    unsaved = workbook(tmp_path / "a.xlsx", rows, lambda _: None)
    with pytest.raises(InputError, match="row 2: cell B2 holds a formula whose result was never"):
        load_task(unsaved)
    as_excel_saves = rb'<c r="\1" t="str"><f>"\2"</f><v>\2</v></c>'
    with ZipFile(unsaved) as old, ZipFile(tmp_path / "b.xlsx", "w") as new:
        for name in old.namelist():
            cell = rb'<c r="(B\d)"><f>"(x?)"</f>.*?</c>'
            new.writestr(name, re.sub(cell, as_excel_saves, old.read(name)))
    task = load_task(tmp_path / "b.xlsx")
    assert (answers(task), task.left_out) == ([("x",)], 1)


def test_a_formatted_empty_cell_in_the_far_corner_is_not_visited(tmp_path):
    def edit(sheet):
        sheet["XFD1048576"].font = openpyxl.styles.Font(bold=True)

    path = workbook(tmp_path / "a.xlsx", [["question", "answer"], ["q?", "x"]], edit)
    assert answers(load_task(path)) == [("x",)]


def test_two_sheets_of_questions_need_a_choice(tmp_path):
    def edit(sheet):
        sheet.parent.copy_worksheet(sheet)["B2"] = "second"

    path = workbook(tmp_path / "a.xlsx", [["question", "answer"], ["q?", "first"]], edit)
    with pytest.raises(InputError, match="--sheet"):
        load_task(path)
    assert answers(load_task(path, sheet="Sheet Copy")) == [("second",)]


def test_other_column_names_and_encodings(load):
    text = "Frage;Text;A1;A2\nWo?;Im Café.;Café;im Café\n".encode("cp1252")
    columns = {"question": "frage", "answer": "A1,A2"}
    task = load("a.csv", text, columns=columns, encoding="cp1252")
    assert (task.unsplit[0].context, answers(task)) == ("Im Café.", [("Café", "im Café")])


def test_an_ignored_column_of_prose_is_pointed_out(load):
    task = load("a.csv", f"question,background,answer\nq?,{'some words ' * 9},x\n")
    assert "--column context=background" in task.warnings[0]


def test_blank_and_unanswerable_rows_are_counted():
    rows = [{"question": "q?", "answer": answer} for answer in ("x", "", None, [], [" "])]
    task = load_task([*rows, {"question": "q?", "answer": "y", "is_impossible": True}])
    assert (answers(task), task.left_out) == ([("x",)], 5)
    assert "Left out 5" in task.warnings[0]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "", "empty"),
        ("a.csv", "question,answer\n", "empty"),
        ("a.json", "[]", "empty"),
        ("a.csv", "frage,answer\nq,a\n", "no question column.*'frage'.*--column question="),
        ("a.csv", "question,reply\nq,a\n", "no answer column.*'reply'.*--column answer="),
        ("a.csv", "question,answer\nq,\n", "no row has an answer"),
        ("a.csv", "question,answer\nq,a\n,b\n", "line 3: the question is blank"),
        ("a.csv", "question,answer\nq,a\nwell, why,b\n", "line 3: 3 cells"),
        ("a.csv", "question,context,answer\nq,a\n", "line 2: 2 cells"),
        ("a.csv", 'question,answer\n"q,a\nq,b\n', "line 2: broken quoting"),
        ("a.csv", "question,answer,answer\nq,a,b\n", "two columns are named 'answer'"),
        ("a.csv", "question,context,passage,answer\nq,a,b,c\n", "line 2.*--column context="),
        ("a.csv", "question,answer,label\nq,a,1\nq,b,0\n", "--column candidate=answer"),
        ("a.csv", "question,answer\nq,café\n".encode("cp1252"), "line 2: not UTF-8.*--encoding"),
        ("a.csv", "question,answer\nq,a\n".encode("utf-16"), "not UTF-8"),
        ("a.jsonl", '{"question": "q", "answer": "a"}\n{"question": "q"\n', "line 2: not valid"),
        ("a.jsonl", '[\n{"question": "q", "answer": "a"}\n]', "one list, name it .json"),
        ("a.jsonl", "[1, 2]\n", "line 1: a row must have named fields"),
        ("a.jsonl", '{"question": {"a": 1}, "answer": "a"}', "line 1: the question is"),
        ("a.jsonl", '{"question": "\\ud83d", "answer": "a"}', "half of a Unicode pair"),
        ("a.json", '[\n{"question": "q",}\n]', "line 2: not valid JSON"),
        ("a.json", '{"data": [{"paragraphs": [{"qas": [{}]}]}]}', "item 1.*malformed"),
        ("a.jsonl.gz", b"not gzip", "Cannot read"),
        ("a.xlsx", b"not a zip", "not a readable workbook"),
        ("a.parquet", b"not parquet", "not readable Parquet"),
        ("a.docx", b"x", "unknown kind of file"),
    ],
)
def test_bad_files_name_the_cause(load, name, content, message):
    with pytest.raises(InputError, match=message) as error:
        load(name, content)
    assert name in str(error.value)
