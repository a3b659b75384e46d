"""What every layer shares: findings, stores, weight headers and the tokenizer model."""
