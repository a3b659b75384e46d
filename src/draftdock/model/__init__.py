"""From a path to a `Model`: the checkpoint, its manifest and its description."""
