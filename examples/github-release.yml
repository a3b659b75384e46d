# Releases the pair that draftdock.toml describes, and applies the bundle.
name: Release the pair
on: workflow_dispatch

permissions:
  contents: read

concurrency: release

jobs:
  release:
    runs-on: self-hosted # one with credentials for the bucket and the cluster
    steps:
      - uses: actions/checkout@v4
      - uses: your-org/draftdock@main # your copy of draftdock
        with:
          release_file: draftdock.toml
          arguments: --apply
          api_key: ${{ secrets.SAMBANOVA_API_KEY }}
