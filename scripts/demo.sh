#!/usr/bin/env bash
# Installs draftdock into .venv, converts a real draft and target (1 GB) into demo/, and validates
# the pair.
set -euo pipefail
cd "$(dirname "$0")/.."
. scripts/environment.sh
use_environment .venv

draftdock convert --checkpoint_path hf://HuggingFaceTB/SmolLM2-135M --output_path demo/draft
draftdock convert --checkpoint_path hf://HuggingFaceTB/SmolLM2-360M-Instruct --output_path demo/target
draftdock validate-sd --target_checkpoint_path demo/target --draft_checkpoint_path demo/draft
