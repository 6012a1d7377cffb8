import csv
import json
import re
import subprocess
import sys
from xml.etree import ElementTree

import pytest
from simulated import simulate
from tiny import FAST, choice_rows, write_rows, yes_no_rows

from promptgraft import InputError, report, run_study
from promptgraft.reporting.charts import short_labels
from promptgraft.reporting.files import write_report
from promptgraft.reporting.tables import as_latex, from_records
from promptgraft.studies.score_files import read_scores, with_task_facts

SCORES = """\
kind,source,target,em,f1
random,,a,1,2
vanilla,,a,40,50
vanilla,,b,20.5,30
zero_shot,a,b,5,6
zero_shot,b,a,7,8
transfer,a,b,25.5,27
transfer,b,a,30,60
"""
TASKS = "task,answer_format,evidence,train\na,extractive,single,60094\nb,freeform,none,900\n"


def rows_of(path):
    with path.open(newline="") as file:
        return list(csv.DictReader(file))


@pytest.fixture
def from_text(tmp_path, monkeypatch):
    """Figures take most of a report's time, and these tests do not look at them."""
    monkeypatch.setattr(
        "promptgraft.reporting.files.draw_figures", lambda specs: {f"{n}.svg": b"" for n in specs}
    )

    def make(scores=SCORES, tasks=TASKS, **options):
        (tmp_path / "scores.csv").write_bytes(scores.encode())
        (tmp_path / "tasks.csv").write_bytes((tasks or "").encode())
        listed = tasks and tmp_path / "tasks.csv"
        return report(tmp_path / "scores.csv", tmp_path / "out", tasks=listed, **options).summary

    return make


def test_the_published_scores_give_the_papers_figures(shared, cli, tmp_path):
    paper = shared / "paper"
    result = cli(
        *("report", paper / "published_scores.csv", "--out", tmp_path),
        *("--tasks", paper / "published_tasks.csv"),
    )
    summary = json.loads((tmp_path / "summary.json").read_text())
    table, size = summary["best_vs_worst"], summary["size_effect"]
    assert (table["wins"], table["targets"], round(table["mean_abs_delta"], 2)) == (7, 16, 1.58)
    assert table["tied_targets"] == 12
    wins = {"paper": 7, "averaged": 10, "least_favourable": 7, "most_favourable": 12}
    assert table["wins_by_tie_rule"] == wins
    assert "on 7 to 12 of 16 targets" in result.out
    gain = next(g for g in summary["gains"] if (g["source"], g["target"]) == ("boolq", "multirc"))
    assert (round(gain["percent"], 1), gain["verdict"]) == (-2.8, None)
    assert [round(median, 2) for median in size["medians"].values()] == [-0.08, 0, 0.4]
    assert size["cells"] == {"smaller": 81, "same": 78, "larger": 81}
    centred = size["centred_medians"].values()
    assert round(max(centred) - min(centred), 2) == 0.15
    assert round(size["within_target_spearman"]["mean"], 2) == 0.19
    for name, expected in (("zero-shot score", (1.46, 0.32)), ("random pick", (1.53, 0.95))):
        regret = summary["selectors"][name]["regret_at_1"]
        assert (round(regret["mean"], 2), round(regret["median"], 2)) == expected
    assert summary["forgetting"] is None
    assert "Figure 3, and the examples lost and gained. This needs more than scores" in result.err
    assert "siqa: Vanilla scores 99.4" in result.out
    assert "check its labels" in result.out
    for advice in summary["advice"]:
        assert advice["use"] == (
            "fresh" if f"{advice['gain']['points']:.1f}" == "0.0" else "undecided"
        )
    assert "any of 8 tied sources, such as nq_open," in result.out
    assert "boolq: Try siqa-noctx against a fresh start." in result.out
    assert "none of this is proven" in result.out


def test_a_study_gives_every_file_and_its_scores_file_gives_the_same_figures(
    tiny, colours, tmp_path
):
    write_rows(tmp_path / "choice.jsonl", choice_rows(40))
    write_rows(tmp_path / "yes.jsonl", yes_no_rows(40))
    text = 'seeds = [0, 1]\ntasks = ["colours.jsonl", "choice.jsonl", "yes.jsonl"]'
    (tmp_path / "study.toml").write_text(text)
    study = run_study(tmp_path / "study.toml", tmp_path / "study", model=tiny, settings=FAST)

    code = "import sys, promptgraft; promptgraft.report(*sys.argv[1:], metric='f1'); "
    command = [sys.executable, "-c", code + "sys.exit('torch' in sys.modules)"]
    assert subprocess.run([*command, study.folder, tmp_path / "whole"]).returncode == 0
    whole = json.loads((tmp_path / "whole/summary.json").read_text())
    assert len(whole["similarity"]) == 5
    assert all(gain["verdict"] and gain["covers_training"] for gain in whole["gains"])
    assert (tmp_path / "whole/figures/fig5-learning-curves.pdf").read_bytes().startswith(b"%PDF")
    runs = [
        s.f1 for s in study.scores if (s.kind, s.source, s.target) == ("transfer", "yes", "choice")
    ]
    gain = next(g for g in whole["gains"] if (g["source"], g["target"]) == ("yes", "choice"))
    assert gain["transfer"] == pytest.approx(sum(runs) / 2)

    tasks = tmp_path / "whole/tables/table1-tasks.csv"
    report(
        study.folder / "scores.csv",
        tmp_path / "flat",
        tasks=tasks,
        metric="f1",
        compare=study.folder,
    )
    for ours, theirs in zip(
        *(rows_of(tmp_path / f"{n}/tables/gains.csv") for n in ("whole", "flat")), strict=True
    ):
        for column in ("Gain", "Best baseline"):
            assert float(ours[column]) == pytest.approx(float(theirs[column]), abs=0.011)
    compared = rows_of(tmp_path / "flat/tables/comparison.csv")
    assert [round(float(row["Vanilla, A minus B"]), 1) for row in compared] == [0, 0, 0]


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces `ulimit -v`")
def test_a_limit_on_address_space_costs_only_the_figure_files(tiny_folder, colours, tmp_path):
    def limited(*arguments):
        command = ["sh", "-c", 'ulimit -v 8000000; exec "$@"', "sh", sys.executable, "-m"]
        done = subprocess.run([*command, "promptgraft", *arguments], capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stderr

    write_rows(tmp_path / "yes.jsonl", yes_no_rows(40))
    (tmp_path / "study.toml").write_text('tasks = ["colours.jsonl", "yes.jsonl"]')
    flags = ["--model", tiny_folder, "--device", "cpu", "--threads", "1"]
    flags += [f"--set={name}={value}" for name, value in FAST.items()]
    study = tmp_path / "study"
    assert "vl-convert" not in limited("study", tmp_path / "study.toml", "--out", study, *flags)
    assert limited("report", study, "--out", tmp_path / "limited").count("vl-convert") == 1

    free = report(study, tmp_path / "free").summary["files"]
    assert "figures/fig1a-transferability.pdf" in free
    written = json.loads((tmp_path / "limited/summary.json").read_text())["files"]
    assert written == {name: free[name] for name in free if not name.startswith("figures/")}
    assert (study / "report.html").read_bytes() == (tmp_path / "free/report.html").read_bytes()


def test_names_stay_text_in_every_file(tmp_path):
    names = ["=SUM(1)&<x>", "[*]50%_\\input{a}#$~^--\nb", "c\x0b\\b"]
    write_report(simulate(names, rows=30), None, tmp_path, separate_files=True, overwrite=False)
    figures = sorted(tmp_path.glob("figures/*.svg"))
    assert len(figures) == len([*tmp_path.glob("figures/*.pdf")]) == 10
    texts = [element.text for element in ElementTree.parse(figures[0]).iter()]
    assert names[0] in texts
    for path in tmp_path.glob("tables/*.csv"):
        assert all(not cell.startswith("=") for row in rows_of(path) for cell in row.values())
        latex = path.with_suffix(".tex").read_text()
        assert r"\input" not in latex
        assert (
            len(
                {
                    line.replace(r"\&", "").count("&")
                    for line in latex.splitlines()
                    if line.endswith(r"\\")
                }
            )
            == 1
        )
    assert rows_of(tmp_path / "tables/table1-tasks.csv")[0]["Task"] == f"'{names[0]}"
    latex = (tmp_path / "tables/table4-transfer.tex").read_text()
    assert r"=SUM(1)\&\textless{}x\textgreater{} &" in latex
    assert (
        r"{[}{*}]50\%\_\textbackslash{}input\{a\}\#\$\textasciitilde{}\textasciicircum{}-{}- b"
        in latex
    )
    assert re.search(r"\d\$\^\\dagger\$ \$\\pm\$ [\d.]+ / \d\d\.\d\d &", latex)
    assert "Does not beat" in rows_of(tmp_path / "tables/table1-tasks.csv")[1]["marks"]


@pytest.mark.parametrize(
    "form",
    ["{}" + "x" * 40, "x" * 40 + "{}", "x" * 30 + "{}" + "y" * 30, "x" * 9 + "{}" + "y" * 40],
)
def test_a_cut_name_shows_where_it_differs(form):
    names = [form.format(part) for part in ("2023", "2024")]
    labels = short_labels([*names, "short"])
    assert labels["short"] == "short"
    assert all(part in labels[n] for part, n in zip(("2023", "2024"), names, strict=True))
    assert max(map(len, labels.values())) == 24


def test_names_that_differ_in_two_distant_places_still_get_their_own_labels():
    names = [f"{'x' * 20}{a}{'y' * 30}{b}{'z' * 20}" for a in "12" for b in "12"]
    assert len({*short_labels(names).values()}) == 4


def test_long_names_differ_in_the_figure_files(tmp_path):
    names = [f"customer-support-tickets-in-english-2023-q{n}" for n in (1, 2)]
    lines = [f"vanilla,,{a},40\ntransfer,{b},{a},50" for a, b in (names, names[::-1])]
    (tmp_path / "scores.csv").write_text("\n".join(["kind,source,target,em", *lines]))
    report(tmp_path / "scores.csv", tmp_path / "out")
    figure = ElementTree.parse(tmp_path / "out/figures/fig1a-transferability.svg")
    labels = [e.text[-7:] for e in figure.iter() if e.text and e.text.startswith("custom")]
    assert labels == ["2023-q1", "2023-q2"] * 2


def test_a_long_table_goes_on_in_further_floats():
    table = from_records("long", "Long", "", [{"Row": f"row{n}"} for n in range(80)])
    floats = as_latex(table).split(r"\begin{table*}")[1:]
    assert [len(re.findall(r"row\d+", one)) for one in floats] == [35, 35, 10]
    assert [r"\label" in one for one in floats] == [True, False, False]
    assert all("Row" in one for one in floats)


def test_the_metric_decides_every_analysis(from_text):
    assert [gain["gain"] for gain in from_text()["gains"]] == [-10, 5]
    assert [gain["gain"] for gain in from_text(metric="f1")["gains"]] == [10, -3]
    with pytest.raises(InputError, match="Unknown metric"):
        from_text(metric="accuracy")


def test_a_count_that_rests_on_ties_comes_with_its_range(from_text, tmp_path):
    def write(zero_shots):
        lines = ["kind,source,target,em", "vanilla,,t,50"]
        for source, zero_shot, transfer in zip("abcd", zero_shots, (60, 40, 55, 51), strict=True):
            lines += [f"zero_shot,{source},t,{zero_shot}", f"transfer,{source},t,{transfer}"]
        summary = from_text("\n".join(lines), None)
        (row,) = rows_of(tmp_path / "out/tables/table2-best-and-worst.csv")
        return summary["best_vs_worst"], row, (tmp_path / "out/report.html").read_text()

    table, row, page = write((9, 9, 1, 1))
    deltas = {"paper": 5, "averaged": -3, "least_favourable": -15, "most_favourable": 9}
    assert table["by_target"][0]["delta_by_tie_rule"] == deltas
    assert (table["wins"], table["mean_abs_delta"], table["tied_targets"]) == (1, 5, 1)
    assert table["wins_by_tie_rule"] == {rule: int(delta > 0) for rule, delta in deltas.items()}
    columns = ["Difference", "Difference, ties averaged"]
    columns += ["Range over tie rules low", "Range over tie rules high"]
    assert [float(row[column]) for column in columns] == [*deltas.values()]
    assert "on 0 to 1 of 1 target, depending on how" in page
    assert "their difference follow the paper&#39;s rule" in page

    table, row, page = write((9, 8, 2, 1))
    assert (set(table["wins_by_tie_rule"].values()), table["tied_targets"]) == ({1}, 0)
    assert "on 1 of 1 target, and the mean absolute difference is 9.00" in page
    assert "paper&#39;s rule" not in page


def test_tables_as_a_spreadsheet_saves_them(from_text):
    clean = from_text()
    scores = SCORES.replace(",", ";").replace(".", ",").replace("zero_shot", "Zero-shot")
    scores = "\ufeffMy scores\n\n" + scores.replace("kind;source", "Kind; Source").replace(
        "\n", "\r\n"
    )
    assert (
        from_text(scores, TASKS.replace("60094", '"60,094"').replace("single", "Single")) == clean
    )


@pytest.mark.parametrize("size", ["7.8E+04", "7.800E+04", "7,80E+04", "78e3", "78.000,00"])
def test_a_size_in_a_spreadsheets_number_format(tmp_path, size):
    (tmp_path / "scores.csv").write_text(f'kind,target,em,train_rows\nvanilla,a,1,"{size}"\n')
    (tmp_path / "tasks.csv").write_text(f'task,train\na,"{size}"\n')
    results = with_task_facts(read_scores(tmp_path / "scores.csv", "em"), tmp_path / "tasks.csv")
    assert results.train_rows == results.facts("a").rows["train"] == 78_000


@pytest.mark.parametrize(
    ("scores", "tasks", "message"),
    [
        ("", None, "is empty"),
        (TASKS, None, "no 'kind' column"),
        (SCORES.replace(",em", ",accuracy"), None, "no 'em' scores"),
        (SCORES + "transfer,a,b,1,1\n", None, "line 9: .*listed twice.*`seed`"),
        (SCORES + "transfer,,b,1,1\n", None, "line 9: .*needs a source"),
        (SCORES + "vanila,,c,1,1\n", None, "line 9: .*looks like 'vanilla'"),
        (SCORES + "tranfer,a,c,1,1\n", None, "line 9: .*looks like 'transfer'"),
        (SCORES + "vanilla,,c,n/a,1\n", None, "line 9: em: .*number"),
        (SCORES + "vanilla,,c,nan,1\n", None, "line 9: em: "),
        (SCORES + "vanilla,,c,140,1\n", None, "line 9: em: .*100"),
        (SCORES, TASKS.replace("none", "some"), "line 3: evidence: "),
        (SCORES, TASKS.replace("900", "7.85E+01"), "line 3: train: .*integer"),
        (SCORES, TASKS + "a,,,\n", "line 4: a is listed twice"),
        (SCORES, "task,train\nx,3\n", "lists none of a, b"),
    ],
)
def test_bad_tables_are_refused_before_anything_is_written(
    from_text, tmp_path, scores, tasks, message
):
    with pytest.raises(InputError, match=message):
        from_text(scores, tasks)
    assert not (tmp_path / "out").exists()


def test_sparse_tables(from_text):
    scores = "kind,source,target,em,no_prompt_em\nvanilla,,a,40%,45\ntransfer,b,a,50%,45\n"
    summary = from_text(scores + "transfer,c,a,,\nzero_shot,d,a,1,\n", None)
    assert [gain["gain"] for gain in summary["gains"]] == [10]
    assert "'no prompt' (45.00)" in " ".join(summary["findings"])
    assert summary["warnings"][:2] == [
        "Left out 1 row(s) with a blank score.",
        "1 of the 2 transfer scores of its tasks and seeds are absent.",
    ]


@pytest.mark.parametrize("spelling", ["A", "a.", "\N{FULLWIDTH LATIN SMALL LETTER A}"])
def test_a_task_spelt_two_ways_is_pointed_out(from_text, spelling):
    summary = from_text(SCORES.replace("vanilla,,a", f"vanilla,,{spelling}"))
    assert f"'a' and '{spelling}' are read as two tasks" in " ".join(summary["warnings"])
    assert "two tasks" not in " ".join(from_text()["warnings"])


def test_a_comparison_shows_the_second_studys_faults(from_text, tmp_path):
    def with_rows(count, lines):
        return "\n".join([f"{lines[0]},n", *(f"{line},{count}" for line in lines[1:])])

    (tmp_path / "other.csv").write_text(with_rows(50, SCORES.splitlines()[:-1]))
    summary = from_text(with_rows(5000, SCORES.splitlines()), compare=tmp_path / "other.csv")
    assert {row["not_comparable"] for row in summary["comparison"]} == {"test rows differ"}
    absent = "In B: 1 of the 2 transfer scores"
    assert absent in " ".join(summary["warnings"])
    assert absent in (tmp_path / "out/report.html").read_text()


def test_exports_stay_while_their_scores_do_and_an_edited_one_stays_for_good(from_text, tmp_path):
    def write(results, separate_files):
        write_report(results, None, tmp_path, separate_files=separate_files, overwrite=True)
        return {path.name for path in tmp_path.glob("tables/*")}

    exported = write(simulate(["a", "b"]), True)
    (tmp_path / "tables/gains.tex").write_text("mine")
    assert write(simulate(["a", "b"]), False) == exported
    assert write(simulate(["a", "b"], seed=1), False) == {"gains.tex"}


def test_a_report_replaces_its_own_files_and_no_others(from_text, tmp_path):
    figures = tmp_path / "out/figures"
    from_text()
    (figures / "mine.svg").write_text("mine")
    assert (figures / "fig4-task-sizes.svg").exists()
    assert "pass --tasks" in from_text(tasks=None)["unavailable"]["Figures 2 and 4"]
    assert {path.stem for path in figures.iterdir()} == {"mine", "fig1a-transferability"}

    (figures / "fig4-task-sizes.svg").write_text("mine")
    with pytest.raises(InputError, match=r"fig4-task-sizes\.svg already exists"):
        from_text()
    assert (figures / "fig4-task-sizes.svg").read_text() == "mine"
    from_text(overwrite=True)
    assert (figures / "fig4-task-sizes.svg").read_text() != "mine"
    assert (figures / "fig4-task-sizes.edited-1.svg").read_text() == "mine"
