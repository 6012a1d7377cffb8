"""Print the contrasts that docs/results.md reads from the study of `benchmarks.quality.matrix`."""

import argparse
from collections.abc import Callable

from benchmarks.quality import claims, guard, matrix, racing
from benchmarks.tables import Row, Table, add_table_flags, print_tables, versions

TABLES: dict[str, Callable[[], list[Row]]] = {
    "by-source": lambda: claims.by_source(matrix.results()),
    "between-targets": lambda: claims.between_targets(matrix.results()),
    "predictors": lambda: claims.predictors(matrix.results()),
    "source-size": lambda: claims.source_size(matrix.results()),
    "evidence": lambda: claims.evidence(matrix.results()),
    "racing": lambda: racing.run(matrix.results()),
    "guard-tuning": guard.tune,
    "guard": guard.run,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_table_flags(parser, [*TABLES])
    options = parser.parse_args()
    tables = (Table(name, versions(), TABLES[name]()) for name in options.only)
    print_tables(tables, options.json, options.save)


if __name__ == "__main__":
    main()
