"""JUnit XML: a test case for each finding, and for each rule that passed or was skipped."""

from collections import Counter
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from draftdock.findings.finding import Finding
from draftdock.findings.report import Report
from draftdock.renderers.text import inert, tally, worst_first


def render(report: Report) -> str:
    name = inert(f"draftdock {report.command}")
    root = Element("testsuites", name=name)
    suite = SubElement(root, "testsuite", name=name)
    seen: Counter[tuple[str, str]] = Counter()

    def case(group: str, title: str) -> Element:
        seen[group, title] += 1  # viewers merge cases of one name
        title += f" ({seen[group, title]})" if seen[group, title] > 1 else ""
        return SubElement(suite, "testcase", classname=inert(group), name=inert(title), time="0")

    for finding in worst_first(report):
        title = f"{finding.code} {finding.subject}".strip()
        _fill(case(f"{report.command}.findings", title), finding, report)
    for check in report.checks:
        if check.status != "failed":  # its findings stand for it
            element = case(
                f"{report.command}.{check.scope}", f"{check.rule.code} {check.rule.title}"
            )
            if check.status == "skipped":
                SubElement(element, "skipped", message=inert(check.reason))
    if not len(suite):  # CI systems treat a file without tests as a fault
        case(report.command, name)

    totals = {"tests": len(suite)}
    for total, tag in (("failures", "failure"), ("errors", "error"), ("skipped", "skipped")):
        totals[total] = len(suite.findall(f"testcase/{tag}"))
    for element in (root, suite):
        element.attrib.update({key: str(number) for key, number in totals.items()}, time="0")
    lines = (*report.summary, f"{report.verdict.upper()}: {tally(report)}", *report.closing)
    SubElement(suite, "system-out").text = "\n".join(map(inert, lines))
    indent(root)
    body = tostring(root, encoding="us-ascii").decode()
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{body}\n'


def _fill(case: Element, finding: Finding, report: Report) -> None:
    """Only what counts against the verdict fails. `inert` also removes what XML cannot hold."""
    lines = [f"{finding.severity} {finding.code}: {finding.message}"]
    if finding.subject:
        lines.append(f"in: {finding.subject}" + (f":{finding.line}" if finding.line else ""))
    if finding.hint:
        lines.append(f"fix: {finding.hint}")
    if finding.line:
        case.attrib.update(file=inert(finding.subject), line=str(finding.line))
    if report.policy.counts(finding):
        tag = "error" if finding.unchecked and finding.severity == "error" else "failure"
        body = SubElement(case, tag, type=finding.code, message=inert(finding.message))
    elif report.policy.ignores(finding):
        body = SubElement(case, "skipped", message=inert(f"ignored: {finding.message}"))
    else:
        body = SubElement(case, "system-out")
    # Jenkins and GitLab attach any file that a case's output names in [[ATTACHMENT|path]].
    body.text = "\n".join(map(inert, lines)).replace("[[ATTACHMENT|", "[\\x5bATTACHMENT|")
