"""Pointing a bundle's draft or target at another checkpoint."""

import difflib
import os
import pathlib
import re
from collections.abc import Sequence
from dataclasses import replace

from draftdock.bundle import register as registering
from draftdock.bundle import rules
from draftdock.bundle.register import NewModel
from draftdock.bundle.resources import (
    File,
    Resource,
    as_files,
    read_source,
    refuse_second_standard_input,
    resources_in,
    versions,
)
from draftdock.bundle.spec import OVERRIDE, ROLES, Bundle, ModelConfig, bundles_in
from draftdock.bundle.splice import Editor, Path
from draftdock.commands.bundle.lint import Existing, lint_resources, load_existing
from draftdock.findings.finding import DraftdockError, Finding
from draftdock.findings.report import DEFAULT_POLICY, Policy, Report
from draftdock.findings.rules import CANNOT_WRITE, USAGE
from draftdock.findings.wording import quote, some
from draftdock.kube import documents
from draftdock.kube.cluster import Cluster
from draftdock.kube.documents import Source
from draftdock.kube.names import is_resource_name
from draftdock.system.files import write_atomic, writing
from draftdock.validators.bundle.checks import did_you_mean
from draftdock.validators.bundle.references import Resolved


def set_checkpoint(
    file: File,
    model: str,
    source: str,
    *,
    register: str | NewModel | None = None,
    checkpoint_status: str | None = None,
    bundle: str | None = None,
    in_place: bool = False,
    resources: File | Sequence[File] = (),
    cluster: Cluster | None = None,
    policy: Policy = DEFAULT_POLICY,
) -> Report:
    """Override a model's checkpoint, or with `register` replace the model by a new one.

    `model` is a name from modelConfigs, or "draft" or "target". The result is linted, and with
    `in_place` written only if that passes. Its text and diff are in the report's data.
    """
    new = NewModel(register) if isinstance(register, str) else register
    _check_arguments(file, source, new, in_place)
    resources = as_files(resources)
    refuse_second_standard_input([file, *resources])
    before = read_source(file)
    editor = Editor(before)
    found = [Resource(before.subject, node) for node in documents.flatten(editor.nodes)]
    chosen, config = _choose(before.subject, found, bundle, model, new, source)
    existing = load_existing(resources, cluster, [chosen])
    (resolved,) = existing.resolve([chosen], found)
    status = checkpoint_status or _present_status(config, resolved, new) or "stable"
    checkpoint = {"source": source, "checkpoint_status": status}
    notes: list[Finding] = []
    if new:
        notes = _register(editor, resolved, config, new, checkpoint)
    else:
        editor.update((*_entry_path(editor, chosen, config), *OVERRIDE), checkpoint)
    after = editor.finish()
    results = lint_resources(resources_in(after), existing).results
    report = Report("bundle set-checkpoint", (*notes, *results.findings), policy=policy)
    written = in_place and after != before and report.verdict == "pass"
    if written:
        _write(file, before, after)
    return _describe(report, new.name if new else config.name, source, before, after, written)


def _check_arguments(file: File, source: str, new: NewModel | None, in_place: bool) -> None:
    if not source.strip():
        raise USAGE.error("--source", "The source is empty", hint=rules.BAD_SOURCE.fix)
    if new and not is_resource_name(new.name):
        hint = "Use lower-case letters, digits and dashes. --serving_name takes any spelling."
        raise USAGE.error("--register", f"{quote(new.name)} cannot name a resource", hint=hint)
    path = os.path.expanduser(file)
    if in_place and (path == "-" or (os.path.exists(path) and not os.path.isfile(path))):
        hint = "Leave out --in_place, and redirect the output."
        raise USAGE.error(os.fspath(file), "--in_place needs a regular file", hint=hint)


def _choose(
    subject: str,
    found: list[Resource],
    name: str | None,
    model: str,
    new: NewModel | None,
    source: str,
) -> tuple[Bundle, ModelConfig]:
    everything = bundles_in(found)
    if not everything:
        why = lint_resources(found, Existing()).results.findings
        raise DraftdockError(
            *why or [rules.NO_BUNDLE.finding(subject, "The file holds no resource")]
        )
    bundles = [bundle for bundle in everything if name in (None, bundle.resource.name)]
    if not bundles:
        hint = f"It has {some([bundle.label for bundle in everything], 8)}."
        raise rules.NOTHING_TO_EDIT.error(subject, f"The file has no bundle {name}", hint=hint)
    matches = [(bundle, config) for bundle in bundles for config in _named(bundle, model)]
    if not matches and new and source in _sources_of(new.name, found):  # the same edit again
        matches = [(bundle, config) for bundle in bundles for config in _named(bundle, new.name)]
    if len(matches) > 1:
        places = [f"{c.reference} in {b.label} (line {c.node.line})" for b, c in matches]
        hint = "Choose with --bundle, or give --model the whole reference."
        message = f"{quote(model)} could be {some(places, 5)}"
        raise rules.NOTHING_TO_EDIT.error(subject, message, hint=hint)
    if not matches:
        known = list(dict.fromkeys(name for bundle in bundles for name in bundle.by_name))
        hint = f"{did_you_mean(model, known)}modelConfigs has {some(known, 8) or 'no model'}."
        raise rules.NOTHING_TO_EDIT.error(
            subject, f"{quote(model)} is not in modelConfigs", hint=hint
        )
    return matches[0]


def _named(bundle: Bundle, model: str) -> list[ModelConfig]:
    named = [c for c in bundle.configs if c.name and model in (c.name, c.reference)]
    return named or [config for role in ROLES if role == model for config in bundle.members(role)]


def _sources_of(name: str, found: list[Resource]) -> set[str]:
    models = [resource for resource in found if resource.is_a("Model") and resource.name == name]
    return {version.node.get("source").text for model in models for version in versions(model)}


def _present_status(config: ModelConfig, resolved: Resolved, new: NewModel | None) -> str:
    """That of the override, or of the Model that an earlier run registered."""
    version = config.version(resolved.catalog) if new and new.name == config.name else None
    return (version.node if version else config.override).get("checkpoint_status").text


def _register(
    editor: Editor,
    resolved: Resolved,
    config: ModelConfig,
    new: NewModel,
    checkpoint: dict[str, str],
) -> list[Finding]:
    bundle, document = resolved.bundle, editor.path_to(resolved.bundle.resource.node)
    entry = _entry_path(editor, bundle, config)
    own = resolved.catalog.models.get(new.name)
    in_file = own is not None and own.subject == editor.source.subject
    if config.name != new.name:
        registering.refuse_taken_name(new, resolved, checkpoint["source"])
        editor.set((*entry, "model"), f"{new.name}:{registering.VERSION}")
        for index, pair in enumerate(bundle.pairs):
            for role in ROLES:
                if pair.name(role) == config.name:
                    editor.set(
                        (*document, *bundle.path, "specDecodingPairs", index, role), new.name
                    )
    elif not in_file:
        message = f"{new.name} is the model to replace, and its Model is not in this file"
        raise rules.NAME_TAKEN.error(bundle.resource.subject, message, line=config.node.line)
    _remove_override(editor, entry, config)
    if own and in_file:
        registering.update_model(editor, own, new, checkpoint)
        return []
    model, notes = registering.build_model(new, config, resolved, checkpoint)
    editor.add_before(document, model)
    return notes


def _entry_path(editor: Editor, bundle: Bundle, config: ModelConfig) -> Path:
    document = editor.path_to(bundle.resource.node)
    return (*document, *bundle.path, "modelConfigs", bundle.configs.index(config))


def _remove_override(editor: Editor, entry: Path, config: ModelConfig) -> None:
    """It would hide the new Model's checkpoint. Mappings that it leaves empty go with it."""
    if config.override.data is not None:
        keys: tuple[str, ...] = OVERRIDE
        while len(keys) > 1 and len(config.node.get(*keys[:-1]).entries) == 1:
            keys = keys[:-1]
        editor.remove((*entry, *keys))


def _write(file: File, before: Source, after: Source) -> None:
    if read_source(file) != before:  # reading a cluster can take a while
        hint = "Run the same command again."
        raise CANNOT_WRITE.error(
            before.subject, "The file has changed since it was read", hint=hint
        )
    with writing(file):
        write_atomic(pathlib.Path(file).expanduser(), after.encode())


def _describe(
    report: Report, model: str, source: str, before: Source, after: Source, written: bool
) -> Report:
    if report.verdict != "pass":
        summary = (
            "Nothing is written, because the result fails lint. Line numbers are the result's."
        )
    elif after == before:
        summary = f"{model} already uses {source}"
    else:
        summary = f"{model} now uses {source}" + (f" in {before.subject}" if written else "")
    data = {
        "model": model,
        "source": source,
        "changed": after != before,
        "written": written,
        "text": after.text,
        "encoding": after.encoding,
        "byte_order_mark": bool(after.mark),
        "diff": _diff(before, after),
    }
    return replace(report, data=data, summary=(summary,))


def _diff(before: Source, after: Source) -> str:
    """A unified diff that `patch` takes."""
    mark = before.mark.decode() if before.encoding == "utf-8" else ""
    old, new = (re.findall(r"[^\n]*\n|[^\n]+", mark + source.text) for source in (before, after))
    lines = difflib.unified_diff(old, new, before.subject, after.subject)
    return "".join(x if x.endswith("\n") else f"{x}\n\\ No newline at end of file\n" for x in lines)
