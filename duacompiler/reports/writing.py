"""Reports as files."""

from collections.abc import Iterable
from pathlib import Path

from duacompiler.files import Staging
from duacompiler.reports.report import Report


def write_reports(report: Report, paths: Iterable[Path], staging: Staging) -> None:
    for path in paths:
        staging.write(path, report.to_json().encode())
