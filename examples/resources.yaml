# Made-up Models and ModelProfiles for bundle.yaml, in the form that
# `kubectl get models,modelprofiles -o yaml` prints. SambaStack installs the real ones.
apiVersion: v1
kind: List
items:
  - apiVersion: sambanova.ai/v1alpha1
    kind: Model
    metadata:
      name: smollm2-360m-instruct
    spec:
      name: SmolLM2-360M-Instruct
      aliases: [smol-chat]
      owner: models@example.com
      checkpoints:
        smol-360m:
          versions:
            "1":
              source: gs://stock-models/smollm2-360m-instruct
              checkpoint_status: stable
      tokenizer:
        path: ./smollm2-tokenizer
      metadata:
        capabilities: [text]
  - apiVersion: sambanova.ai/v1alpha1
    kind: Model
    metadata:
      name: smollm2-135m
    spec:
      name: SmolLM2-135M-Base
      owner: models@example.com
      checkpoints:
        smol-135m:
          versions:
            "1":
              source: gs://stock-models/smollm2-135m
              checkpoint_status: stable
      tokenizer:
        path: ./smollm2-tokenizer
      metadata:
        capabilities: [text]
  - apiVersion: sambanova.ai/v1alpha1
    kind: ModelProfile
    metadata:
      name: smol-360m-sd
    spec:
      model_arch: smol-360m
      features: [speculative_decoding]
      pefs:
        - smol-360m-ss4096-bs1-sd5:1
        - smol-360m-ss4096-bs4-sd5:1
        - smol-360m-ss8192-bs1-sd5:1
      batchingConfigs:
        recommended:
          4k:
            batch_sizes: [1, 4]
          8k:
            batch_sizes: [1]
  - apiVersion: sambanova.ai/v1alpha1
    kind: ModelProfile
    metadata:
      name: smol-360m
    spec:
      model_arch: smol-360m
      features: [continuous_batching]
      pefs:
        - smol-360m-ss8192-bs8:1
  - apiVersion: sambanova.ai/v1alpha1
    kind: ModelProfile
    metadata:
      name: smol-135m
    spec:
      model_arch: smol-135m
      features: []
      pefs:
        - smol-135m-ss4096-bs1:1
        - smol-135m-ss4096-bs4:1
        - smol-135m-ss8192-bs1:1
