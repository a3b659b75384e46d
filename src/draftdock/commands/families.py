"""`families`: the known architectures and their sizes."""

from draftdock.families.registry import all_architectures, all_families
from draftdock.findings.report import Report


def list_families() -> Report:
    """Every name that `--model`, `--target_model` and `--draft_model` take."""
    architectures = {each.name: each for each in reversed(all_architectures())}
    lines = [f"{'family':<18}{'hidden':>7}{'MLP':>7}{'layers':>7}{'heads':>6}{'KV':>5}  aliases"]
    for name, architecture in reversed(architectures.items()):
        note = f"; not converted: {architecture.declined}" if architecture.declined else ""
        lines.append(f"{name:<18}any size{note}")
        for family in (f for f in all_families() if f.architecture == name):
            sizes = "{:>7}{:>7}{:>7}{:>6}{:>5}".format(*family.shapes)
            lines.append(f"  {family.name:<16}{sizes}  {', '.join(family.aliases)}".rstrip())
    lines.append(f"{'auto':<18}the sized family that the shapes match, else the architecture")
    data = {
        "architectures": [
            {
                "name": name,
                "model_types": [
                    t for a in all_architectures() if a.name == name for t in a.model_types
                ],
                "convertible": each.inventory is not None,
                "reason": each.declined or None,
            }
            for name, each in reversed(architectures.items())
        ],
        "families": [
            {
                "name": family.name,
                "architecture": family.architecture,
                "aliases": family.aliases,
                "shapes": family.shapes._asdict(),
            }
            for family in all_families()
        ],
    }
    return Report("families", data=data, summary=tuple(lines))
