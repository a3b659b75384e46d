"""Convert, validate and ship checkpoints for speculative decoding on SambaStack.

Each command is a function here. They are imported on first use, so that start-up stays quick.
"""

import importlib
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"

if TYPE_CHECKING:
    from draftdock.bundle.cluster import Cluster as Cluster
    from draftdock.bundle.edit import set_checkpoint as set_checkpoint
    from draftdock.bundle.pairs import bundle_pairs as bundle_pairs
    from draftdock.bundle.register import NewModel as NewModel
    from draftdock.bundle.status import bundle_status as bundle_status
    from draftdock.catalog import explain as explain
    from draftdock.converter.convert import convert as convert
    from draftdock.core.findings import DraftdockError as DraftdockError
    from draftdock.core.findings import Finding as Finding
    from draftdock.core.findings import Rule as Rule
    from draftdock.core.report import Policy as Policy
    from draftdock.core.report import Report as Report
    from draftdock.estimate.run import estimate_speedup as estimate_speedup
    from draftdock.families.listing import list_families as list_families
    from draftdock.publish.upload import upload as upload
    from draftdock.serving.probe import probe as probe
    from draftdock.validators.bundle import lint_bundles as lint_bundles
    from draftdock.validators.inspect import inspect_checkpoint as inspect_checkpoint
    from draftdock.validators.metadata import export_metadata as export_metadata
    from draftdock.validators.metadata import show_metadata as show_metadata
    from draftdock.validators.render import render_report as render_report
    from draftdock.validators.validate_sd import validate_sd as validate_sd

_MODULES = {
    "convert": "converter.convert",
    "validate_sd": "validators.validate_sd",
    "inspect_checkpoint": "validators.inspect",
    "estimate_speedup": "estimate.run",
    "upload": "publish.upload",
    "lint_bundles": "validators.bundle",
    "bundle_pairs": "bundle.pairs",
    "set_checkpoint": "bundle.edit",
    "bundle_status": "bundle.status",
    "probe": "serving.probe",
    "show_metadata": "validators.metadata",
    "export_metadata": "validators.metadata",
    "list_families": "families.listing",
    "explain": "catalog",
    "render_report": "validators.render",
    "Report": "core.report",
    "Policy": "core.report",
    "Finding": "core.findings",
    "Rule": "core.findings",
    "DraftdockError": "core.findings",
    "NewModel": "bundle.register",
    "Cluster": "bundle.cluster",
}

if not TYPE_CHECKING:
    __all__ = list(_MODULES)

    def __getattr__(name: str) -> Any:
        if name not in _MODULES:
            raise AttributeError(f"module 'draftdock' has no attribute {name!r}")
        return getattr(importlib.import_module(f"draftdock.{_MODULES[name]}"), name)
