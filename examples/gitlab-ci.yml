# Validates a converted draft, and uploads it only if the pair fits.
# Set GOOGLE_APPLICATION_CREDENTIALS (a file) as a CI/CD variable. To check against a live instance,
# set SERVER and SAMBANOVA_API_KEY (masked) too; TARGET_MODEL and DRAFT_MODEL name the families.
stages: [validate, upload]

variables:
  TARGET: gs://my-models/llama-3.3-70b-instruct
  DRAFT: /models/draft # on a volume of the runner
  DESTINATION: gs://my-models/draft/$CI_PIPELINE_ID

default:
  image:
    name: registry.example.com/draftdock:slim
    entrypoint: [""] # GitLab needs a shell

validate-pair:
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
  stage: upload
  needs: [validate-pair]
  script:
    - draftdock upload --checkpoint_path "$DRAFT" --destination "$DESTINATION"
