"""Bounds on untrusted input, set well above the largest real checkpoints."""

MIB = 1 << 20

HEADER_BYTES = 100_000_000  # the safetensors library's own bound; real headers are under 1 MB
PICKLE_BYTES = 32 * MIB  # the description inside a PyTorch file; about 200 bytes a tensor
TENSORS = 1_000_000  # DeepSeek-V3 has about 92,000
TENSOR_RANK = 8
LAYERS = 4096  # Llama 3.1 405B has 126
CONFIG_BYTES = 16 * MIB  # Gemma 3's tokenizer_config.json is about 1 MB
LARGE_JSON_BYTES = 256 * MIB  # an index or tokenizer.json; Gemma 3's tokenizer is 33 MB
JSON_DEPTH = 64
