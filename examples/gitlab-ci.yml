# With a draftdock.toml in the repository, releases the pair that it describes. Without one, validates
# a converted draft, and uploads it only if the pair fits.
# Set GOOGLE_APPLICATION_CREDENTIALS (a file) as a CI/CD variable. To check against a live instance,
# set SERVER and SAMBANOVA_API_KEY (masked) too; TARGET_MODEL and DRAFT_MODEL name the families.
# RELEASE_FLAGS=--apply, with a KUBECONFIG file, also applies the bundle.
stages: [validate, upload, release]

variables:
  TARGET: gs://my-models/llama-3.3-70b-instruct
  DRAFT: /models/draft # on a volume of the runner
  DESTINATION: gs://my-models/draft/$CI_PIPELINE_ID

default:
  image:
    name: registry.example.com/draftdock:slim
    entrypoint: [""] # GitLab needs a shell

release-pair:
  stage: release
  image:
    name: registry.example.com/draftdock:latest # running the weights needs torch
    entrypoint: [""]
  rules:
    - exists: [draftdock.toml]
  resource_group: release # one at a time
  script:
    - >-
      draftdock release $RELEASE_FLAGS --html reports/release.html
      --report junit=reports/junit.xml
  artifacts:
    when: always
    expose_as: Release report
    paths: [reports/release.html]
    reports:
      junit: reports/junit.xml

.without-release-file:
  rules:
    - exists: [draftdock.toml]
      when: never
    - when: on_success

validate-pair:
  extends: .without-release-file
  stage: validate
  script:
    - >-
      draftdock validate-sd --target_checkpoint_path "$TARGET" --draft_checkpoint_path "$DRAFT"
      --report junit=reports/junit.xml --report markdown=reports/report.md
  artifacts:
    when: always
    expose_as: Pair report
    paths: [reports/report.md]
    reports:
      junit: reports/junit.xml

upload-draft:
  extends: .without-release-file
  stage: upload
  needs: [validate-pair]
  script:
    - draftdock upload --checkpoint_path "$DRAFT" --destination "$DESTINATION"
