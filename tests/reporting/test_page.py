"""The report's page, in headless Chromium."""

import csv
import re
import shutil
import subprocess
from contextlib import contextmanager
from dataclasses import replace
from xml.etree import ElementTree

import pytest
from playwright.sync_api import expect, sync_playwright
from simulated import at_sizes, simulate

from promptgraft.data.catalog import CATALOG
from promptgraft.reporting.files import write_report
from promptgraft.studies.table import Results, SeedResult

CHROMIUM = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "chrome"))), None)
HOSTILE = [
    "</script><img src=x onerror=alert(1)>",
    "datum.value'\"]) + {{ 7*7 }}",
    "constructor",
    "a.b[0]\\ \N{GREEK SMALL LETTER ALPHA} and a name that goes on for far too long to fit",
]
LONG = [f"customer_support_tickets_in_english_2023_q{n}" for n in (1, 2)]
DESKTOP, PHONE = {"width": 1440, "height": 900}, {"width": 390, "height": 800}
A4_TEXT_WIDTH = 703  # Pixels between the margins.
NUMBER = r"[-+]?\d+(?:\.\d+)?"
UNFOLD = "document.querySelectorAll('details').forEach(d => d.open = true)"
# Pairs of texts in one figure that run into each other. A slanted label's box is far larger than
# its letters, so those are compared by the gap between their baselines.
OVERLAPS = """() => [...document.querySelectorAll("svg.marks")].flatMap(svg => {
  if (!svg.checkVisibility()) return [];
  const texts = [...svg.querySelectorAll("text")]
    .filter(text => text.textContent && text.getAttribute("opacity") !== "0");
  const frame = svg.getBoundingClientRect();
  return texts.flatMap((a, i) => {
    const p = a.getBoundingClientRect(), m = a.getScreenCTM();
    if (p.left < frame.left - 2 || p.right > frame.right + 2) return [[a.textContent, "cut off"]];
    return texts.slice(i + 1).filter(b => {
      const q = b.getBoundingClientRect(), n = b.getScreenCTM();
      if (m.a && m.b && n.a && n.b) return Math.abs(n.f - m.f) < 1
        && Math.abs((n.e - m.e) * m.b) / (m.a ** 2 + m.b ** 2) < 12;
      return Math.min(p.right, q.right) - Math.max(p.left, q.left) > 1
        && Math.min(p.bottom, q.bottom) - Math.max(p.top, q.top) > 2;
    }).map(b => [a.textContent, b.textContent]);
  });
})"""
# The texts that reach beyond the screen or the paper, where no frame scrolls to them.
CUT_OFF = """() => [...document.querySelectorAll("th, td, svg.marks, p, li")].filter(one => {
  const frame = one.closest(".wide");
  if (!one.checkVisibility() || frame && getComputedStyle(frame).overflowX == "auto") return false;
  return one.getBoundingClientRect().right > innerWidth + 1;
}).map(one => one.textContent)"""
BROKEN_WORDS = """() => [...document.querySelectorAll("dialog td")].flatMap(({firstChild: text}) =>
  [...text.data.matchAll(/\\w+/g)].filter(word => {
    const range = new Range();
    range.setStart(text, word.index);
    range.setEnd(text, word.index + word[0].length);
    return range.getClientRects().length > 1;
  }).map(word => word[0]))"""

pytestmark = pytest.mark.skipif(CHROMIUM is None, reason="needs Chromium on the PATH")


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM)


@contextmanager
def opened(browser, folder, **options):
    """Open a report with no network. Any error, alert or request fails the test."""
    page = browser.new_page(**{"offline": True, "viewport": DESKTOP, **options})
    page.set_default_timeout(60_000)
    faults = []
    page.on("pageerror", lambda error: faults.append(error))
    page.on("dialog", lambda dialog: (faults.append(dialog), dialog.dismiss()))
    page.on("console", lambda message: message.type == "error" and faults.append(message.text))
    page.on("request", lambda r: r.url.endswith("report.html") or faults.append(r.url))
    page.goto((folder / "report.html").as_uri())
    if options.get("java_script_enabled", True):
        page.wait_for_selector("body[data-drawn]")
    yield page
    page.close()
    assert faults == []


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    def write(results, other=None):
        folder = tmp_path_factory.mktemp("report")
        write_report(results, other, folder, separate_files=False, overwrite=True)
        return folder

    return write


@pytest.fixture(scope="module")
def sized(written):
    """A study with rivals, sizes, daggers and two long names."""
    return written(at_sizes(["span", "yes-no", *LONG]))


@pytest.fixture(scope="module")
def desktop(browser, sized):
    with opened(browser, sized, permissions=["clipboard-read"]) as page:
        yield page


@pytest.fixture(scope="module")
def phone(browser, sized):
    with opened(browser, sized, viewport=PHONE, has_touch=True) as page:
        page.evaluate(UNFOLD)
        yield page


@pytest.fixture(scope="module")
def sixteen(browser, written):
    with opened(browser, written(simulate([*CATALOG], seeds=2, rows=60))) as page:
        yield page


@pytest.fixture(scope="module")
def hostile(browser, written):
    with opened(browser, written(results := simulate(HOSTILE, seeds=1))) as page:
        yield page, results


def check_figures(page, tasks):
    page.evaluate(UNFOLD)
    figures = page.evaluate("[...document.querySelectorAll('.drawing')].map(one => one.id)")
    numbers = {name.partition("-")[0] for name in figures}
    assert numbers >= {"fig1a", "fig1b", "fig3", "fig4", "fig5"}
    assert (("fig2" in numbers), ("fig6" in numbers)) == (tasks > 2, tasks > 8)
    for name in figures:
        assert page.locator(f"#{name} .role-mark path").count() > 1
    cells = page.locator("#fig1a-transferability .mark-rect.role-mark path").filter(visible=True)
    assert cells.count() == tasks * (tasks - 1)
    assert page.evaluate(OVERLAPS) == []
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
    page.evaluate(UNFOLD.replace("true", "false"))


def test_every_figure_is_drawn_and_no_labels_overlap(desktop, sixteen, hostile):
    for page, tasks in ((desktop, 4), (sixteen, 16), (hostile[0], 4)):
        check_figures(page, tasks)


def test_two_tasks_and_that_the_checks_can_fail(browser, written):
    with opened(browser, written(simulate(["one", "two"], seeds=1, rows=20))) as page:
        check_figures(page, 2)
        page.add_style_tag(content="svg text { font-size: 60px } p { min-width: 2000px }")
        assert page.evaluate(OVERLAPS)
        assert page.evaluate(CUT_OFF)


def test_a_cell_has_a_tooltip_and_opens_its_examples_as_text(hostile):
    (page, results), (target, source, *_) = hostile, HOSTILE
    cell = page.locator("#fig1a-transferability .mark-rect.role-mark path").first
    cell.hover(position={"x": 14, "y": 14})
    expect(page.locator("#tip")).to_contain_text(target)
    cell.click(position={"x": 14, "y": 14})
    expect(page.locator("dialog h2")).to_have_text(f"{source} to {target}")

    before, after = (results.at(k, source, target)[0].rows["em"] for k in ("zero_shot", "transfer"))
    lost, gained = (before > after).sum(), (before < after).sum()
    assert page.locator("dialog h3").all_inner_texts() == [
        f"Forgotten: {lost} of 300 rows, with seed 0",
        f"Gained: {gained} of 300 rows, with seed 0",
    ]
    first = (before < after).argmax()
    row = page.locator("dialog table").last.locator("tr:has(td)").first.locator("td")
    assert row.all_inner_texts() == [
        f"{first}",
        f"<b>Question</b> {first}?",
        "right",
        "wrong",
        "right",
    ]

    page.keyboard.press("Escape")
    page.locator("#table4-transfer button").first.press("Enter")
    expect(page.locator("dialog h2")).to_have_text(f"{target} to {source}")
    assert page.locator("img").count() == 0
    assert page.locator("#targets dt").all_text_contents() == HOSTILE
    page.keyboard.press("Escape")


def test_task_names_take_their_answer_formats_colour(desktop):
    page = desktop
    for name, colour in (("span", "rgb(0, 104, 168)"), ("yes-no", "rgb(0, 122, 90)")):
        expect(page.locator("#fig1a-transferability text", has_text=name).first).to_have_css(
            "fill", colour
        )
        expect(page.locator("#table4-transfer .task", has_text=name).first).to_have_css(
            "color", colour
        )
        expect(page.locator("#similarity .task", has_text=f"{name}, 32 rows").first).to_have_css(
            "color", colour
        )


def test_an_unfinished_study_and_a_comparison(browser, written):
    whole = simulate(["a", "b", "c"], seeds=2, rows=40)
    runs = {place: {0: cell[0]} for place, cell in whole.runs.items() if place[1] != "c"}
    other = simulate(["a", "b", "c"], rows=40, seed=1)
    with opened(browser, written(replace(whole, runs=runs, missing=25), other)) as page:
        expect(page.locator("body > .notice:visible").first).to_contain_text("25 scores are")
        expect(page.locator("#table4-transfer")).to_contain_text("1 of 2 seeds")
        assert page.locator("#table4-transfer small", has_text="missing").count() == 2
        assert page.locator("#comparison-b .mark-rect.role-mark path").count() == 4
        # One meaning for each term.
        text = page.evaluate("document.getElementById('data').text") + " ".join(
            page.locator("h3, p, th, dd").all_text_contents()
        )
        assert not re.search("(best|worst) (source|is)", text, re.IGNORECASE)
        assert "A: top transfer source" in text


def test_the_page_opens_with_what_to_do(desktop):
    assert desktop.locator("h2").first.inner_text() == "What to do"
    advice = desktop.locator("#advice-by-target > div", has_text="yes-no with 32 rows")
    assert advice.locator("b").inner_text() == "Start from span."
    expect(advice).to_contain_text(re.compile(r"from span is \+\d+\.\d, interval \+"))
    expect(advice).to_contain_text("LoRA does clearly worse")


def test_each_name_of_a_source_has_one_meaning(desktop):
    def by_target(table):
        rows = desktop.locator(f"#{table} tr").evaluate_all(
            "rows => rows.map(row => [...row.cells].map(cell => cell.textContent.trim()))"
        )
        return {row[0]: dict(zip(rows[0], row, strict=True)) for row in rows[1:]}

    def highest(table):
        cells = {source: row["span"] for source, row in [*by_target(table).items()][1:4]}
        return max(cells, key=lambda source: float(re.match(r"[\d.]+", cells[source])[0]))

    named = by_target("table2-best-and-worst")["span"]["Best zero-shot source"]
    assert named == highest("table3-zero-shot")
    finding = desktop.locator("#targets dd").first.text_content()
    assert f"The top transfer source is {highest('table4-transfer')} " in finding


def test_on_paper_every_cell_and_figure_fits(desktop, sixteen):
    for page in (desktop, sixteen):
        page.emulate_media(media="print")
        page.set_viewport_size({"width": A4_TEXT_WIDTH, "height": 1000})
        assert page.evaluate(CUT_OFF) == []
        lost = page.evaluate("""() => [...document.querySelectorAll(".item")].flatMap(item => {
          const cells = [...item.querySelectorAll("th, td, .full svg")];
          const shown = new Set(cells.filter(c => c.checkVisibility()).map(c => c.textContent));
          return cells.map(cell => cell.textContent).filter(text => !shown.has(text));
        })""")
        assert lost == []
        page.set_viewport_size(DESKTOP)
        page.emulate_media(media="null")


@pytest.mark.skipif(shutil.which("pdftotext") is None, reason="needs Poppler on the PATH")
def test_the_pdf_keeps_each_title_with_its_figure_and_has_no_tooltip(desktop, tmp_path):
    desktop.locator("#mean-gains button.mark").first.hover()
    expect(desktop.locator("#tip")).to_have_text(re.compile("^Does not beat"))
    desktop.evaluate("document.getElementById('tip').textContent = 'TOOLTIP'")
    # A numbered mark in each title, and another under its figure or in its table's first row.
    style = desktop.add_style_tag(
        content="""
        body { counter-reset: item } .item { counter-increment: item }
        .item > :is(h3, summary)::after { content: " TITLE" counter(item) }
        .item .full::after, .item .wide tbody tr:first-child td:first-child::after,
        .item .wide + .on-paper tbody tr:first-child td:first-child::after {
          content: " BODY" counter(item); white-space: nowrap }"""
    )
    desktop.pdf(path=tmp_path / "report.pdf", format="A4")
    style.evaluate("style => style.remove()")
    command = ["pdftotext", tmp_path / "report.pdf", "-"]
    text = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert "TOOLTIP" not in text
    assert text.count("TITLE") == desktop.locator(".item").count()
    for sheet in text.split("\f"):
        assert re.findall(r"TITLE(\d+)", sheet) == re.findall(r"BODY(\d+)", sheet)


def saved(page, item, kind):
    with page.expect_download() as download:
        page.locator(f".item:has(#{item}) .tools").get_by_text(kind).click()
    assert download.value.suggested_filename == f"{item}.{kind.lower()}"
    return download.value.path()


def test_a_figure_and_a_table_are_saved_from_the_page_alone(desktop):
    figure = ElementTree.parse(saved(desktop, "fig1a-transferability", "SVG"))
    labels = {e.text[-2:] for e in figure.iter() if e.text and e.text.startswith("custom")}
    assert labels == {"q1", "q2"}
    picture = saved(desktop, "fig1a-transferability", "PNG").read_bytes()
    assert picture.startswith(b"\x89PNG")
    assert int.from_bytes(picture[16:20]) == 2 * int(figure.getroot().get("width"))
    table = saved(desktop, "mean-gains", "CSV").read_bytes()
    assert table.startswith(b"\xef\xbb\xbf")
    rows = [*csv.DictReader(table.decode("utf-8-sig").splitlines())]
    shown = desktop.locator("#mean-gains td:nth-child(2)").all_inner_texts()
    assert [f"{float(row['Mean gain']):+.2f}" for row in rows] == shown
    assert desktop.locator(".item:not(:has(.tools :is(a, button)))").count() == 0


def test_a_copied_table_has_one_line_for_each_row(desktop):
    desktop.evaluate(UNFOLD)
    for table in desktop.locator(".wide table").all():
        table.evaluate("table => getSelection().selectAllChildren(table)")
        desktop.keyboard.press("ControlOrMeta+C")
        lines = desktop.evaluate("navigator.clipboard.readText()").strip("\n").split("\n")
        assert len(lines) == table.locator("tr").count()
        assert {line.count("\t") + 1 for line in lines} == {table.locator("th").count()}
    assert re.fullmatch(r"\d+\.\d\d\N{DAGGER}? .* F1 \d+\.\d\d", lines[1].split("\t")[2])
    desktop.evaluate(UNFOLD.replace("true", "false"))


def test_long_names_differ_in_every_figure(desktop):
    for name in ("score-by-train-rows", "fig1b-similarity-update", "fig4-task-sizes"):
        texts = desktop.locator(f"#{name} text", has_text="custom").all_text_contents()
        assert {text.strip()[-2:] for text in texts} == {"q1", "q2"}
    titles = desktop.locator("#fig5-learning-curves .role-title-text").all_text_contents()
    assert len({*titles}) == 4


def test_on_a_phone_panels_stack_under_their_legend(phone):
    check_figures(phone, 4)
    phone.evaluate(UNFOLD)
    assert phone.evaluate(CUT_OFF) == []
    scales = phone.locator(".narrow svg").evaluate_all(
        "all => all.map(svg => svg.clientWidth / svg.getAttribute('width'))"
    )
    assert min(scales) > 0.8
    legend, first, second = (
        phone.locator("#fig3-forgetting .narrow text", has_text=text).bounding_box()["y"]
        for text in ("Evidence, source to target", "Transferred prompt", "Vanilla prompt")
    )
    assert legend < first < second - 300


def test_on_a_phone_the_answer_stands_beside_its_names(phone):
    def whole_columns(name):
        return phone.locator(f"#{name} th").evaluate_all("""all => all.filter(th => {
          scrollBy(0, th.getBoundingClientRect().top - 100);
          const { left, right, top } = th.getBoundingClientRect();
          const at = x => document.elementFromPoint(x, top + 4);
          return th.contains(at(left + 2)) && th.contains(at(right - 2));
        }).map(th => th.textContent.trim())""")

    for name, names, answer in (
        ("forgetting", ["Source", "Target"], "Forgotten, %"),
        ("gains", ["Source", "Target"], "Gain"),
        ("methods", ["Target", "Rows", "Method"], "EM"),
        ("table2-best-and-worst", ["Target"], "Difference"),
        ("predictors", ["Predictor"], "Regret@1, mean"),
    ):
        assert whole_columns(name)[: len(names) + 1] == [*names, answer]
        expect(phone.locator(f".item:has(#{name}) .swipe")).to_be_visible()
        phone.locator(f".wide:has(#{name})").evaluate("frame => frame.scrollLeft = 9999")
        swiped = whole_columns(name)
        assert (swiped[: len(names)], answer in swiped) == (names, False)


def test_a_tap_does_what_pointing_does(phone):
    tip = phone.locator("#tip")
    phone.locator("#table4-transfer button.mark").first.tap()
    expect(tip).to_contain_text("Does not beat the baseline 'majority answer'")
    expect(tip).to_be_in_viewport(ratio=1)
    phone.locator("h1").tap()
    expect(tip).to_be_hidden()
    phone.locator("#score-by-train-rows .narrow .mark-symbol.role-mark path").first.tap()
    expect(tip).to_contain_text("method: no prompt")
    expect(tip).to_be_visible()
    cell = phone.locator("#fig1a-transferability .narrow .mark-rect.role-mark path").first
    cell.tap(position={"x": 14, "y": 14})
    expect(tip).to_contain_text("verdict: ")
    tip.get_by_role("button").tap()
    expect(phone.locator("dialog td").first).to_be_visible()
    phone.locator("dialog td").nth(3).evaluate("td => td.textContent = 'in Massachusetts'")
    assert phone.evaluate(BROKEN_WORDS) == []
    assert phone.locator("dialog").evaluate("one => one.scrollWidth <= one.clientWidth")
    phone.get_by_text("Close").tap()


def test_what_is_missing_is_said_where_it_would_stand(browser, written, desktop):
    whole = simulate(["a", "b", "c"], seeds=1, rows=20)
    runs = {place: {0: SeedResult(cell[0].scores)} for place, cell in whole.runs.items()}
    folder = written(replace(whole, runs=runs, signatures={}, has_rows=False))
    with opened(browser, folder, java_script_enabled=False) as page:
        for title in ("Forgetting", "Similarity", "Learning"):
            link = page.locator("nav").get_by_text(title).get_attribute("href")
            expect(page.locator(f"{link} + p")).to_contain_text("This needs more than scores")
        expect(page.get_by_text("Scripts are off, so")).to_be_visible()
        assert page.locator(".figure .no-script:visible").count() == 3
        assert page.locator(".tools button:visible").count() == 0
        table = saved(page, "table4-transfer", "CSV").read_text(encoding="utf-8-sig")
        assert table.startswith("Kind,Source,Target")
    assert desktop.locator(".no-script:visible, .missing").count() == 0


def test_every_saved_table_holds_each_row_and_note_of_the_screens(browser, written):
    whole = at_sizes(["a", "b", "c"], rows=40)
    runs = {place: {0: cell[0]} if "c" in place else cell for place, cell in whole.runs.items()}
    del runs["transfer", "a", "b"]
    with opened(browser, written(replace(whole, runs=runs))) as page:
        page.evaluate(UNFOLD)
        for table in page.locator(".wide table").all():
            text = saved(page, table.get_attribute("id"), "CSV").read_text(encoding="utf-8-sig")
            cells = [cell for line in csv.reader(text.splitlines()) for cell in line]
            numbers = [float(cell) for cell in cells if re.fullmatch(NUMBER, cell)]
            pieces = table.evaluate("""table => [...table.querySelectorAll("td")].flatMap(
              cell => [...cell.childNodes].map(node => node.textContent.trim()))""")
            for piece in pieces:
                plain = re.sub(r"(?<=\d),(?=\d{3})|^F1 ", "", piece)
                if re.sub(
                    rf"{NUMBER}| to |[ \N{{EN DASH}}\N{{PLUS-MINUS SIGN}}\N{{DAGGER}}]", "", plain
                ):
                    words = {"no prompt": "no_prompt", "random prompt": "random", "LoRA": "lora"}
                    words["in-context learning"] = "in_context"
                    assert piece in cells or words.get(piece) in cells, (table, piece)
                    continue
                for number in re.findall(NUMBER, plain):
                    near = 0.51 * 10 ** -len(number.partition(".")[2])
                    assert any(abs(float(number) - one) <= near for one in numbers), (table, piece)
        assert {"best trivial", "majority answer", "missing", "1 of 3 seeds"} <= set(cells)


def test_a_transfer_that_loses_rows_with_several_seeds(browser, written):
    results = simulate(["a", "b", "c"], seeds=3, effects={"a": -20})
    runs = {**results.runs, ("zero_shot", "a", "b"): results.at("vanilla", None, "b")}
    before, after = runs["zero_shot", "a", "b"], runs["transfer", "a", "b"]
    lost = [(before[seed].rows["em"] > after[seed].rows["em"]).sum() for seed in range(3)]
    with opened(browser, written(replace(results, runs=runs)), viewport=PHONE) as page:
        page.evaluate(UNFOLD)
        expect(page.locator("#targets dd").nth(1)).to_contain_text(re.compile("from a .* hurts"))
        cell = page.locator("""#forgetting button[data-pair='["a", "b"]']""")
        right = sum(before[seed].rows["em"].sum() for seed in range(3))
        expect(cell).to_have_text(f"{100 * sum(lost) / right:.1f}")
        cell.click()
        dialog = page.locator("dialog")
        expect(dialog).to_contain_text(f"Forgotten: {lost[0]} of 300 rows, with seed 0")
        expect(dialog).to_contain_text(f"5 of these {lost[0]} are shown.")
        rows = dialog.locator("table").first.locator("tr:has(td)")
        assert [row.locator("td").all_inner_texts()[3:] for row in rows.all()] == [
            ["right", "wrong"]
        ] * 5
        assert dialog.evaluate("one => (one.scrollTop = 9999, one.scrollTop)") > 0
        expect(dialog.get_by_text("Close")).to_be_in_viewport(ratio=1)


def test_headings_stay_and_nothing_covers_the_focus(sixteen):
    page = sixteen
    page.set_viewport_size({"width": 800, "height": 600})
    page.evaluate(UNFOLD)
    frame = page.locator(".wide:has(#gains)")
    frame.scroll_into_view_if_needed()
    assert frame.evaluate("frame => (frame.scrollTop = 2000, frame.scrollTop)") == 2000
    expect(page.locator("#gains th").first).to_be_in_viewport(ratio=1)
    page.locator("#table4-transfer button.open").last.focus()
    for _ in range(120):
        page.keyboard.press("Shift+Tab")
        assert page.evaluate("""() => {
          const focused = document.activeElement, box = focused.getBoundingClientRect();
          return document.elementFromPoint(box.left + 1, box.top + 2).closest("td, th")
            === focused.closest("td");
        }""")
    page.evaluate(UNFOLD.replace("true", "false"))
    page.set_viewport_size(DESKTOP)


def test_the_page_explains_its_marks_and_terms(sixteen):
    text = sixteen.locator("body").inner_text()
    for words in ("EM: exact match", "F1: a score", "Evidence: how", "-noctx: a task", "NAACL"):
        assert words in text
    for words in ("bold figure", "grey row", "dotted underline", "Orange text", "A box spans"):
        assert words in text
    empty = sixteen.locator("#fig1a-transferability .full text", has_text="\N{MULTIPLICATION SIGN}")
    assert empty.count() == 16
    saved_figure = saved(sixteen, "fig1b-similarity-mean-token", "SVG").read_text()
    assert "Cosine of mean tokens" in saved_figure


def test_warnings_stand_beside_the_advice_and_scores_alone_open_nothing(browser, written):
    scores = {("vanilla", None, "t"): 50, ("vanilla", None, "u"): 50}
    scores |= {("transfer", source, "t"): 57 for source in "abc"}
    scores |= {("transfer", source, "u"): 50.03 for source in "abc"}
    runs = {place: {0: SeedResult({"em": em})} for place, em in scores.items()}
    runs["constructor", None, "t"] = {0: SeedResult({"em": 40})}
    warnings = ["The rates differed.", "u: Its rows repeat."]
    results = Results("s", [*"abc"], [*"tu"], {}, runs, [0], warnings=warnings, train_rows=8)
    with opened(browser, written(replace(results, sizes={8: results}))) as page:
        expect(page.locator("#warnings:has(+ #advice-by-target) li")).to_have_text(warnings[:1])
        first, second = page.locator("#advice-by-target dd").all()
        expect(first).to_contain_text("Try any of 3 tied sources, such as a, against a fresh")
        expect(first).to_contain_text("It ties with b and c.")
        expect(second.locator("b")).to_have_text("Start fresh.")
        expect(second.locator(".caution")).to_have_text(warnings[1:])
        assert page.locator("button.open").count() == 0
        page.locator("#fig1a-transferability .mark-rect.role-mark path").first.click(force=True)
        expect(page.locator("dialog")).to_be_hidden()
