"""What the open engines do for particular architectures, by config.json's model_type.

docs/validation.md names the versions whose source this follows.
"""

# Their classes compute logits from the embedding. vLLM's loader then fails on a stored head, and
# SGLang's skips it.
HEAD_REFUSED_BY_VLLM = frozenset({"gemma2"})
HEAD_IGNORED_BY_SGLANG = frozenset({"gemma2", "gemma3", "gemma3_text"})

# Neither vLLM nor SGLang multiplies their context by the RoPE factor.
CONTEXT_ALREADY_SCALED = frozenset({"gemma3", "gemma3_text"})
