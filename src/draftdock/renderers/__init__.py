"""One renderer per report format. Each module has `render(report) -> str`."""

import importlib

from draftdock.findings.report import Report

FORMATS = ("text", "json", "junit", "sarif", "github", "markdown")


def render_report(report: Report, format: str = "text") -> str:
    """Render a report as text, json, junit, sarif, github or markdown."""
    if format not in FORMATS:
        raise ValueError(f"unknown format {format!r}; choose from {', '.join(FORMATS)}")
    rendered: str = importlib.import_module(f"{__name__}.{format}").render(report)
    return rendered
