"""Every rule, gathered from where it is defined."""

import functools
import importlib
import importlib.util
import pkgutil
from collections.abc import Mapping

import draftdock
from draftdock import validators
from draftdock.findings import rules
from draftdock.findings.finding import Rule
from draftdock.findings.wording import nearest


@functools.cache
def all_rules() -> Mapping[str, Rule]:
    """Every rule by its code, in order.

    Validators define each rule beside its check. Other packages keep theirs in `rules.py`.
    """
    names = [m.name for m in pkgutil.walk_packages(validators.__path__, "draftdock.validators.")]
    for package in pkgutil.iter_modules(draftdock.__path__, "draftdock."):
        if package.ispkg and importlib.util.find_spec(f"{package.name}.rules"):
            names.append(f"{package.name}.rules")
    found = {
        value.code: value
        for name in names
        for value in vars(importlib.import_module(name)).values()
        if isinstance(value, Rule)
    }
    return dict(sorted(found.items()))


def explain(code: str) -> Rule:
    """The rule with this code: why it matters, and how to fix it."""
    known = all_rules()
    if rule := known.get(code.strip().upper()):
        return rule
    close = nearest(code.upper(), known)
    hint = f"Did you mean {', '.join(close)}? " if close else ""
    raise rules.USAGE.error(
        code, f"{code} is no rule code", hint=f"{hint}`explain` lists them all."
    )
