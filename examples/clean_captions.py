#!/usr/bin/env python3
"""A plug-in for `rowlift copy --exec`: blanks a malformed year, and drops rows with no caption."""

import json
import re
import sys
from decimal import Decimal
from typing import Any


def cleaned(row: dict[str, Any]) -> dict[str, Any] | None:
    if not str(row.get("caption") or "").strip():
        return None
    year = str(row.get("year")).strip()
    return {**row, "year": int(year) if re.fullmatch("[12][0-9]{3}", year) else None}


def to_json(value: Any) -> str:
    """Like json.dumps, and keeps every digit of a Decimal."""
    if isinstance(value, dict):
        return "{" + ",".join(f"{json.dumps(key)}:{to_json(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ",".join(map(to_json, value)) + "]"
    return str(value) if isinstance(value, Decimal) else json.dumps(value)


def main() -> None:
    for line in sys.stdin.buffer:
        # A float would round long decimals in the columns that pass through.
        row = cleaned(json.loads(line, parse_float=Decimal))
        if row is not None:
            print(to_json(row))


if __name__ == "__main__":
    main()
