# Buildkite. Copy to .buildkite/pipeline.yml. See docs/ci/others.md.
#
# The agent has terraform and tfbelay on its PATH.
steps:
  - label: Apply
    branches: main
    concurrency: 1
    concurrency_group: terraform
    timeout_in_minutes: 60
    # With exec the agent waits for tfbelay. Without it the shell dies first and the job moves on.
    command: |
      exec tfbelay --deadline auto -- sh -ec '
        terraform init -input=false
        terraform apply -input=false -auto-approve
      '
