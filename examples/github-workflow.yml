# Validates a converted draft, and uploads it only if the pair fits.
name: Ship the draft
on: workflow_dispatch

permissions:
  contents: read

jobs:
  ship:
    runs-on: self-hosted # one that has the checkpoint, and credentials for the bucket
    steps:
      - uses: actions/checkout@v4
        with:
          repository: your-org/draftdock # your copy of this repository
          token: ${{ secrets.DRAFTDOCK_READ_TOKEN }} # only if that copy is private
      - uses: ./
        with:
          target_model: llama3-70b
          target_checkpoint_path: gs://my-models/llama-3.3-70b-instruct
          draft_model: llama3-1b
          draft_checkpoint_path: /models/draft
          server: https://stack.example.com
          api_key: ${{ secrets.SAMBANOVA_API_KEY }}
      - run: draftdock upload --checkpoint_path /models/draft --destination "gs://my-models/draft/$GITHUB_RUN_ID"
