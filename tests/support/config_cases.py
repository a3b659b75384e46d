"""Configs with one key changed, and whether draftdock and transformers agree on each."""

import copy
import functools
import json
import random
import shutil
import warnings
from dataclasses import dataclass
from typing import Any

import torch
import transformers

import draftdock
from tests.support.architectures import VARIANTS, load_model, tiny_config, tiny_model
from tests.support.checkpoints import edit_json, read_json, write_json
from tests.support.models import PROMPT, save
from tests.support.tokenizers import TINY_VOCAB

ABSENT = "(absent)"
_NOT_SETTINGS = ("transformers_version", "model_type", "text_config", "_name_or_path")
_ORIGINAL = {"original_max_position_embeddings": 64}
_FACTORS = {"short_factor": [1.0] * 4, "long_factor": [2.0] * 4}
_LLAMA3 = {"factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
_ROPES = [
    *({"rope_type": kind} for kind in ("yarn", "longrope", "llama3", "linear", "other", None)),
    *({"rope_type": kind, "factor": 4.0} for kind in ("linear", "dynamic", "yarn", "longrope")),
    {"rope_type": "yarn", "factor": "4", **_ORIGINAL},
    {"rope_type": "yarn", "factor": 4, "beta_fast": "32", **_ORIGINAL},
    {"rope_type": "longrope", "factor": 4.0, **_FACTORS, **_ORIGINAL},
    {"rope_type": "longrope", "factor": 4.0, **_FACTORS, "short_factor": [1.0] * 3, **_ORIGINAL},
    {"rope_type": "llama3", **_LLAMA3, **_ORIGINAL},
    {"rope_type": "llama3", **_LLAMA3, "original_max_position_embeddings": None},
    {"rope_type": "linear", "factor": 2.0, "partial_rotary_factor": 0.5},
    {"type": "linear", "factor": 2.0},
]
# Keys that a saved config may lack, as people add them to the language model's.
_ADDED = {
    "rope_theta": [None, 500, "1e4"],
    "rope_scaling": [None, *_ROPES],
    "rope_parameters": [rope | {"rope_theta": 500.0} for rope in _ROPES],
    "layer_types": [["full_attention"] * 5, ["sliding_attention"] * 2, ["other"] * 2, []],
    "torch_dtype": ["bf16", "float16"],
    "use_bidirectional_attention": [True, "all"],
    "use_sliding_window": [True],
    "sliding_window_pattern": [2, None],
    "num_attention_heads": [6],
    "moe_intermediate_size": [16],
    "pad_token_id": [320, -1],
    "bos_token_id": [[312]],
}


@dataclass(frozen=True)
class Case:
    variant: str
    path: tuple[str, ...]
    value: Any

    def __str__(self):
        return f"{self.variant}: {'.'.join(self.path)} = {json.dumps(self.value)}"

    def apply(self, config):
        config = place = copy.deepcopy(config)
        for key in self.path[:-1]:
            place = place[key]
        if self.value == ABSENT:
            del place[self.path[-1]]
        else:
            place[self.path[-1]] = self.value
        return config


def _changes(value):
    """Removed, null, of another type, out of range, and out of step with the other keys."""
    others = [ABSENT, *([None] if value is not None else [3]), "text"]
    if isinstance(value, bool):
        return [*others, not value, int(value)]
    if isinstance(value, int):
        return [*others, float(value), value + 0.5, 0, -1, value + 1, 2 * value]
    if isinstance(value, float):
        return [*others, round(value), -value, 2 * value]
    if isinstance(value, list):
        return [*others, value[:1], value[::-1], [*value, *value]]
    return others


def _cases_of(variant, settings, path=()):
    for key, value in settings.items():
        if key not in _NOT_SETTINGS:
            yield from (Case(variant, (*path, key), new) for new in _changes(value))
        if isinstance(value, dict) and key not in ("id2label", "label2id"):
            yield from _cases_of(variant, value, (*path, key))


def all_cases(seed=0):
    """Every case, in a seeded order."""
    cases = []
    for variant in VARIANTS:
        config = json.loads(tiny_config(variant).to_json_string())
        cases += _cases_of(variant, config)
        text = ("text_config",) if "text_config" in config else ()
        cases += [Case(variant, (*text, k), v) for k, values in _ADDED.items() for v in values]
    random.Random(seed).shuffle(cases)
    return cases


def _logits(folder):
    """What transformers computes from the folder, or the error with which it refuses."""
    try:
        with torch.no_grad(), warnings.catch_warnings(action="ignore"):
            result = load_model(folder)(input_ids=PROMPT).logits
        return result if result.isfinite().all() else ValueError("the logits are not finite")
    except Exception as error:
        return error


def _same(first, second):
    both = isinstance(first, torch.Tensor) and isinstance(second, torch.Tensor)
    return both and torch.equal(first, second)


class Comparison:
    """Judges cases, with one saved model for each variant under `root`."""

    def __init__(self, root):
        self.root = root
        self.source = functools.cache(self._source)
        transformers.logging.disable_progress_bar()

    def _source(self, variant):
        folder = save(tiny_model(variant), self.root / variant)
        edit_json(folder / "tokenizer_config.json", lambda config: config.pop("chat_template"))
        (folder / "generation_config.json").unlink()
        return folder, read_json(folder / "config.json")

    def judge(self, case):
        """One of OUTCOMES, or a sentence that describes a disagreement."""
        folder, original = self.source(case.variant)
        write_json(folder / "config.json", case.apply(original))
        theirs, report = _logits(folder), draftdock.inspect_checkpoint(folder)
        runs = isinstance(theirs, torch.Tensor)
        if errors := [f for f in report.findings if f.severity == "error"]:
            if not runs:
                return "both refuse"
            if is_meaningless(case):
                return "refused as meaningless"
            return f"transformers runs it, but {errors[0].code}: {errors[0].message}"

        output = self.root / "output"
        shutil.rmtree(output, ignore_errors=True)
        if draftdock.convert(folder, output, workers=1).verdict != "pass":
            return "inspect passes it, but convert does not"
        converted = _logits(output)
        if not isinstance(converted, torch.Tensor):
            return f"it passes, but the output fails: {converted!r}"
        repaired = any(finding.code == "ARC030" for finding in report.findings)
        if _same(theirs, converted):
            return "both run"
        if repaired:
            return "repaired"
        return "the output's logits differ" if runs else f"it passes, but fails: {theirs!r}"


_SCALED = ("gpt_oss", "ministral3", "mistral3_ministral")
OUTCOMES = ("both run", "both refuse", "repaired", "refused as meaningless")


def is_meaningless(case):
    """Whether a change makes no sense, although transformers may run it without complaint."""
    key, value = case.path[-1], case.value
    config = json.loads(tiny_config(case.variant).to_json_string())
    rope_by_type = case.variant.startswith(("gemma3", "gemma4"))
    for part in case.path:
        config = config.get(part) if isinstance(config, dict) else None
    number = type(value) in (int, float)
    fraction = number and type(config) is int and value != int(value)
    return (
        (number and value <= 0)  # a size, a count or an epsilon
        or fraction
        or (isinstance(value, str) and value != ABSENT)  # where it is never read
        or (key.endswith("token_id") and number and value >= TINY_VOCAB)
        or (key in ("rotary_dim", "partial_rotary_factor") and number)  # against each other
        or case.path == ("vision_config", "num_attention_heads")  # text never reaches the tower
        or key == "use_bidirectional_attention"  # an encoder
        or (key == "rope_theta" and config is None)  # against the one in rope_parameters
        or (key in ("rope_parameters", "rope_scaling") and rope_by_type)  # silently ignored
        or (key == "rope_scaling" and case.variant.startswith(_SCALED))  # against its scaling
        or (key == "rope_type" and value in (ABSENT, None))  # its other keys are then ignored
        or (key == "num_key_value_heads" and "deepseek" in case.variant)  # engines do read it
    )
