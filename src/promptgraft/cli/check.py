import promptgraft
from promptgraft.cli import flags
from promptgraft.cli.output import print_json, print_scores, print_table, print_warnings, say

_AUDIT_ROWS = {
    "rows": "rows",
    "long_contexts": "contexts read in windows",
    "cut_inputs": "contexts cut",
    "lost_answers": "answers lost in that cut",
    "cut_answers": "answers cut",
    "unspellable_answers": "answers it cannot spell",
}


@flags.shared(
    reading=flags.READING, options=[flags.LIMIT, flags.SPLIT, flags.MODEL, flags.RECIPE, flags.SET]
)
def command(
    *,
    task: flags.TaskPath,
    reading: flags.Options,
    options: flags.Options,
    as_json: flags.Json = False,
) -> None:
    """Show how the data was read, and audit it."""
    result = promptgraft.check(promptgraft.load_task(task, **reading), **options)
    if as_json:
        print_json(result)
    else:
        _show(result)
    print_warnings(result.warnings)


def _show(result: "promptgraft.Check") -> None:
    evidence = f", evidence {result.evidence}" if result.evidence else ""
    say(f"{result.task}: {result.answer_format}{evidence}", "bold")
    for role, columns in result.columns.items():
        if columns:
            say(f"  {role}: {', '.join(columns)}")
    say(f"  layout: {result.layout} ({result.layout_reason})")
    say("\nThe first examples, as the model sees them, with the prompt's place marked", "bold")
    for example in result.preview:
        opening = example.before_prompt
        shown = f"{opening}[PROMPT]{example.input.removeprefix(opening)}".replace(
            "\n", "\n" + " " * 12
        )
        say(f"\n  input:    {shown}\n  target:   {example.target}")
        if len(example.answers) > 1:
            say(f"  accepted: {' | '.join(example.answers)}")

    audits = result.audit.values()
    rows = [
        [name, *(f"{getattr(a, field):,}" for a in audits)] for field, name in _AUDIT_ROWS.items()
    ]
    if any(audit.unanswerable for audit in audits):
        rows.insert(1, ["unanswerable", *(f"{audit.unanswerable:,}" for audit in audits)])
    rows.append(["best EM by generating", *(f"{audit.best_em:.1f}" for audit in audits)])
    for answer in dict.fromkeys(answer for audit in audits for answer in audit.balance):
        shares = (f"{audit.balance.get(answer, 0) / audit.rows:.0%}" for audit in audits)
        rows.append([f"answer is {answer}", *shares])
    print_table("Audit", ["", *result.audit], rows)
    for pair, count in result.shared_inputs.items():
        say(f" inputs shared by {pair.replace('/', ' and ')}: {count:,}")
    print_scores(f"With no model, on {result.baseline_split} rows", [], result.baselines)
    if not result.warnings:
        say("\nNo warnings about the data.")
