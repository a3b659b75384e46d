"""Which subjects are files, for the formats that pin a finding to one."""

import os
from pathlib import Path

from draftdock.findings.finding import Finding


def file_of(finding: Finding) -> Path | None:
    """The subject as a path, relative if inside the working folder; None for a noun or URL."""
    subject = finding.subject
    if "://" in subject or not subject.isprintable() or subject in ("", "-") or subject[0] == "<":
        return None
    if not (finding.line or "/" in subject or os.path.isfile(subject)):
        return None
    path = Path(os.path.abspath(subject))
    return path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path
