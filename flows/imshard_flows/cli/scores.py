"""A classifier's held-out report, for people."""

from collections.abc import Mapping
from heapq import nlargest
from typing import Any

from typer import echo

from imshard_flows.cli.output import print_record, print_rows

_SHOWN = 20
"""With more classes than this, only the weakest and their commonest mistakes are listed. JSON has them all."""


def print_classifier(report: Mapping[str, Any]) -> None:
    names = report["classes"]
    figures = {name: value for name, value in report.items() if not isinstance(value, list | dict)}
    print_record({"classes": len(names), **figures}, as_json=False)
    ensemble = {"name": "ensemble", "accuracy": report["accuracy"], "used": None}
    weakest = sorted(report["per_class"], key=lambda row: row["f1"] or 0)[:_SHOWN]
    tables = {
        "Members": [*report["members"], ensemble],
        "Classes, weakest first": weakest,
        **_confusion(names, report["confusion"]),
        "Calibration": report["calibration"],
    }
    for title, rows in tables.items():
        if rows:
            echo(f"\n{title}")
            print_rows(rows)


def _confusion(names: list[str], counts: list[list[int]]) -> dict[str, list[dict[str, Any]]]:
    if len(names) <= _SHOWN:
        rows = [
            {"": f"{number + 1}. {name}", **{str(column + 1): count for column, count in enumerate(row)}}
            for number, (name, row) in enumerate(zip(names, counts, strict=True))
        ]
        return {"Confusion: a row for each true class, a column for each chosen one": rows}
    mistakes = (
        {"label": true, "taken for": chosen, "count": count}
        for true, row in zip(names, counts, strict=True)
        for chosen, count in zip(names, row, strict=True)
        if count and true != chosen
    )
    return {"Commonest mistakes": nlargest(_SHOWN, mistakes, key=lambda row: int(row["count"]))}  # type: ignore[call-overload]
