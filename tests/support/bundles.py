"""The example bundle and its resources, and the same bundle as different people write it."""

import json
from pathlib import Path

import yaml

EXAMPLES = Path(__file__).parents[2] / "examples"
BUNDLE = (EXAMPLES / "bundle.yaml").read_text()
RESOURCES = (EXAMPLES / "resources.yaml").read_text()
DRAFT, TARGET = "smollm2-135m", "smollm2-360m-instruct"
SOURCE = "gs://models/my-draft/v1"
OVERRIDE = {"checkpoint": {"source": SOURCE, "checkpoint_status": "stable"}}

HEADER = "apiVersion: sambanova.ai/v1alpha1\nkind: ModelBundle\nmetadata:\n  name: smol-sd\n"
SETTINGS = "      modelSettings:\n        routable: false # requests go to the target only\n"
PAIRS = f"  specDecodingPairs:\n    - draft: {DRAFT}\n      target: {TARGET}\n"
CONFIG_MAP = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: notes}\ndata:\n  a: |\n    ---\n"


def changed(*replacements, text=BUNDLE):
    """The text with each old part, which must be there once, replaced by the new that follows."""
    for old, new in zip(replacements[::2], replacements[1::2], strict=True):
        assert text.count(old) == 1, f"{old!r} is there {text.count(old)} times"
        text = text.replace(old, new)
    return text


def with_override(source=SOURCE, status="checkpoint_status: stable"):
    lines = ("checkpointOverrides:", "  checkpoint:", f"    source: {source}", f"    {status}")
    return changed(SETTINGS, SETTINGS + "".join(f"        {line}\n" for line in lines))


def line_of(text, part):
    return text[: text.rindex(part)].count("\n") + 1


def load(data):
    """Every resource, as PyYAML's own constructor or the json module reads it."""
    text = data.decode(json.detect_encoding(data)) if isinstance(data, bytes) else data
    try:
        documents, rest = [], text.strip()
        while rest:
            document, end = json.JSONDecoder().raw_decode(rest)
            documents.append(document)
            rest = rest[end:].strip()
    except ValueError:
        documents = json.loads(json.dumps(list(filter(None, yaml.safe_load_all(text)))))
    return [item for document in documents for item in document.get("items", [document])]


def of_kind(resources, kind):
    (found,) = [resource for resource in resources if resource["kind"] == kind]
    return found


_DATA = yaml.safe_load(BUNDLE)
_LIST = {"apiVersion": "v1", "kind": "List", "items": [_DATA]}
_DRAFT_LAST = changed(PAIRS, "", "spec:\n", "spec:\n" + PAIRS)

# Styles in which an override for the draft adds lines and changes none.
LINE_STYLES = {
    "plain": BUNDLE.encode(),
    "crlf": BUNDLE.replace("\n", "\r\n").encode(),
    "utf-8 mark": BUNDLE.encode("utf-8-sig"),
    "utf-16": BUNDLE.replace("\n", "\r\n").encode("utf-16"),
    "utf-16-be": ("\ufeff" + BUNDLE).encode("utf-16-be"),
    "wide characters": ("# Modèle 草稿 🚀\n" + BUNDLE).encode(),
    "no final newline": _DRAFT_LAST.rstrip().encode(),
    "comments": changed(SETTINGS, SETTINGS + "        # why\n\n# note\n").encode(),
    "as kubectl prints": yaml.safe_dump(_DATA).encode(),
    "four spaces": yaml.safe_dump(_DATA, indent=4, sort_keys=False).encode(),
    "indented throughout": "".join(f"  {line}\n" for line in BUNDLE.splitlines()).encode(),
    "documents": f"---\n{CONFIG_MAP}--- # the bundle\n{BUNDLE}---\n".encode(),
    "list": yaml.safe_dump(_LIST).encode(),
    "json": json.dumps(_DATA, indent=4).encode(),
    "json with tabs": json.dumps(_DATA, indent="\t").replace("\n", "\r\n").encode(),
    "json list": json.dumps(_LIST, indent=2).encode(),
    "no settings": changed(SETTINGS, "").encode(),
    "empty settings": changed(SETTINGS, "      modelSettings: # none yet\n").encode(),
    "block scalar last": changed(
        SETTINGS, SETTINGS + "        properties:\n          note: |\n            a: b\n\n"
    ).encode(),
    "unused anchor": changed("modelSettings:", "modelSettings: &hidden").encode(),
    "merge": changed(
        "profile: smol-360m-sd\n",
        "profile: smol-360m-sd\n      modelSettings: &common {swappable: true}\n",
        "        routable: false",
        "        <<: *common\n        routable: false",
    ).encode(),
}
# Styles in which one line has to change.
INLINE_STYLES = {
    "flow settings": changed(SETTINGS, "      modelSettings: {routable: no} # x\n").encode(),
    "trailing comma": changed(SETTINGS, "      modelSettings: { routable: off, }\n").encode(),
    "empty flow settings": changed(SETTINGS, "      modelSettings: {} # x\n").encode(),
    "null settings": changed(SETTINGS, "      modelSettings: null\n").encode(),
    "flow entry": changed(
        f"model: {DRAFT}:1\n      profile: smol-135m\n{SETTINGS}",
        f"{{model: '{DRAFT}:1', profile: smol-135m}}\n",
    ).encode(),
    "all flow": ("---\n" + yaml.safe_dump(_DATA, default_flow_style=True, width=999)).encode(),
    "compact json": json.dumps(_DATA, separators=(",", ":")).encode(),
    "alias": changed(
        "profile: smol-360m-sd\n",
        "profile: smol-360m-sd\n      modelSettings: &common\n        swappable: true\n",
        SETTINGS,
        "      modelSettings: *common # shared\n",
    ).encode(),
}
STYLES = LINE_STYLES | INLINE_STYLES
