"""Reports as files."""

from collections.abc import Iterable
from pathlib import Path

from duacompiler.files import Staging
from duacompiler.reports.page import to_html
from duacompiler.reports.report import Report


def is_page(path: Path) -> bool:
    return path.suffix.lower() == ".html"


def write_reports(report: Report, paths: Iterable[Path], staging: Staging) -> None:
    for path in paths:
        staging.write(path, (to_html(report) if is_page(path) else report.to_json()).encode())
