"""Every rule about one checkpoint by itself."""

from collections.abc import Iterator

from draftdock.core import rules
from draftdock.core.checks import Check, Results, Skip, run_checks
from draftdock.core.findings import Finding
from draftdock.core.progress import Progress, no_progress
from draftdock.validators import family, inventory
from draftdock.validators.contents import check_contents
from draftdock.validators.model import Model

# Decided while the files were read, so their findings are already in the model.
_SIDE_FILE_RULES = (rules.NOT_A_CHECKPOINT, rules.BAD_JSON, rules.UNSUPPORTED_FORMAT)
_WEIGHT_FILE_RULES = (
    rules.SHARD_MISSING,
    rules.BAD_DOWNLOAD,
    rules.BAD_HEADER,
    rules.BAD_INDEX,
    rules.UNSAFE,
    rules.OVER_LIMIT,
)


def check_model(
    model: Model,
    scope: str,
    *,
    allow_unchecked: bool = False,
    deep: bool = False,
    progress: Progress = no_progress,
) -> Results:
    """Is the checkpoint sound? Whether it is in the serving layout is another question."""
    from draftdock.validators import tokenizer

    return (
        check_weights(model, scope, allow_unchecked=allow_unchecked)
        + run_checks(tokenizer.CHECKS, model, scope)
        + check_contents(model, scope, deep, progress)
    )


def check_weights(model: Model, scope: str, *, allow_unchecked: bool = False) -> Results:
    """The rules that need only the headers and the config."""
    checks: tuple[Check[Model], ...] = (
        Check(_side_files, _SIDE_FILE_RULES),
        Check(_weight_files, _WEIGHT_FILE_RULES),
        Check(_config, (rules.BAD_CONFIG,)),
        *family.CHECKS,
        Check(lambda model: family.inventory_known(model, allow_unchecked), (family.NO_INVENTORY,)),
        *inventory.CHECKS,
    )
    return run_checks(checks, model, scope)


def _side_files(model: Model) -> Iterator[Finding]:
    others = {rule.code for rule in (*_WEIGHT_FILE_RULES, rules.BAD_CONFIG)}
    yield from (finding for finding in model.findings if finding.code not in others)
    yield from inventory.unsupported_format(model)


def _weight_files(model: Model) -> Iterator[Finding]:
    codes = {rule.code for rule in _WEIGHT_FILE_RULES}
    yield from (finding for finding in model.findings if finding.code in codes)
    if not model.checkpoint.weights.complete:
        raise Skip("not every weight file could be read")


def _config(model: Model) -> Iterator[Finding]:
    yield from (finding for finding in model.findings if finding.code == rules.BAD_CONFIG.code)
    if model.config is None:
        raise Skip("the config could not be read")
