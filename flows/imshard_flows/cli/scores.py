"""A classifier's held-out report, for people."""

from collections.abc import Mapping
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
        **_confusion(report),
        "Calibration": report["calibration"],
    }
    for title, rows in tables.items():
        if rows:
            echo(f"\n{title}")
            print_rows(rows)


def _confusion(report: Mapping[str, Any]) -> dict[str, list[dict[str, Any]]]:
    names = report["classes"]
    if len(names) <= _SHOWN:
        rows = [
            {"": f"{number + 1}. {name}", **{str(column + 1): count for column, count in enumerate(row)}}
            for number, (name, row) in enumerate(zip(names, report["confusion"], strict=True))
        ]
        return {"Confusion: a row for each true class, a column for each chosen one": rows}
    commonest = report["mistakes"][:_SHOWN]
    rows = [{"label": names[true], "taken for": names[chosen], "count": count} for true, chosen, count in commonest]
    return {"Commonest mistakes": rows}
