"""Alignment of a draft of real size: about 2 GB are written."""

import pytest

from tests.support.alignment import assert_resized, follow_advice
from tests.support.pairs import pair_codes, qwen

pytestmark = pytest.mark.system


def test_qwen_at_its_true_shapes_passes_under_its_own_family(cli_json, tmp_path):
    draft = qwen("qwen2.5-0.5b", tie_word_embeddings=True)
    draft.options["sparse"] = False
    target, draft = qwen("qwen2.5-7b").write(tmp_path / "target"), draft.write(tmp_path / "draft")
    families = ("--target_model", "qwen2.5-7b", "--draft_model", "qwen2.5-0.5b")
    aligned, result = follow_advice(cli_json, target, draft, "--max_seq_len", 32768, *families)
    assert (result.exit_code, pair_codes(result)) == (0, set())
    assert_resized(draft, aligned, 152064, 151665)
