"""Every rule, gathered from where it is defined."""

import functools
import importlib
import pkgutil
from collections.abc import Mapping

from draftdock.core import rules
from draftdock.core.findings import Rule
from draftdock.core.text import nearest

# Validators define each rule beside its check. Other packages keep theirs in one light module.
_RULE_MODULES = (
    "core.rules",
    "core.stores.rules",
    "core.tokenizer.rules",
    "families.rules",
    "serving.rules",
    "bundle.rules",
    "converter.rules",
    "estimate.rules",
    "publish.rules",
)


@functools.cache
def all_rules() -> Mapping[str, Rule]:
    """Every rule by its code, in order."""
    from draftdock import validators

    names = [f"draftdock.{name}" for name in _RULE_MODULES]
    names += [m.name for m in pkgutil.walk_packages(validators.__path__, "draftdock.validators.")]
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
