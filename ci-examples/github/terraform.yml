# GitHub Actions: plan, approve, apply. Copy to .github/workflows/. See docs/ci/github-actions.md.
#
# Replace OWNER with the account that holds tfbelay's repository.
# Repository variables: AWS_ROLE_ARN, a role that trusts GitHub's OIDC provider, and AWS_REGION.
# The configuration has an s3 backend. Give the `production` environment its reviewers.
name: Terraform

on:
  push:
    branches: [main]
  workflow_dispatch:
    inputs:
      dismiss:
        description: The ID of a run that blocks applies, once you have seen to what its report names

permissions:
  contents: read
  id-token: write

concurrency:
  group: terraform
  cancel-in-progress: false

env:
  # Post steps run last to first. Without this, the credentials would be wiped before tfbelay's.
  AWS_SKIP_CLEANUP_STEP: "true"

jobs:
  plan:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v5
      - uses: hashicorp/setup-terraform@v4
        with:
          terraform_version: 1.15.5
      - uses: aws-actions/configure-aws-credentials@v6
        with:
          role-to-assume: ${{ vars.AWS_ROLE_ARN }}
          aws-region: ${{ vars.AWS_REGION }}

      # If an earlier job lost its runner, the plan first repairs the state from the store.
      - uses: OWNER/tfbelay@v0.1.0
        with:
          store: auto
          dismiss: ${{ inputs.dismiss }}

      - run: terraform init -input=false
      - run: terraform plan -input=false -out=tfplan

      # A saved plan holds the state's secrets, and anyone who can read the repository can download it.
      - uses: actions/upload-artifact@v6
        with:
          name: tfplan
          path: tfplan
          retention-days: 1

  apply:
    needs: plan
    environment: production
    runs-on: ubuntu-latest
    timeout-minutes: 70
    steps:
      - uses: actions/checkout@v5
      - uses: hashicorp/setup-terraform@v4
        with:
          terraform_version: 1.15.5
      - uses: aws-actions/configure-aws-credentials@v6
        id: aws
        with:
          role-to-assume: ${{ vars.AWS_ROLE_ARN }}
          aws-region: ${{ vars.AWS_REGION }}
          output-credentials: true
      - uses: OWNER/tfbelay@v0.1.0
        with:
          store: auto
          dismiss: ${{ inputs.dismiss }}
      - uses: actions/download-artifact@v7
        with:
          name: tfplan

      - run: terraform init -input=false
      - run: terraform apply -input=false tfplan
        # GitHub signals only a step's shell. With bash there, the apply would hear of a cancel 7.5 s late.
        shell: tfbelay -- bash -e {0}
        env:
          # Stop while the credentials, which last an hour, can still save the state and unlock it.
          TFBELAY_DEADLINE: auto
          AWS_CREDENTIAL_EXPIRATION: ${{ fromJSON(steps.aws.outputs.aws-expiration) }}

      - name: Refresh the credentials for tfbelay's post step
        if: failure() || cancelled()
        uses: aws-actions/configure-aws-credentials@v6
        with:
          role-to-assume: ${{ vars.AWS_ROLE_ARN }}
          aws-region: ${{ vars.AWS_REGION }}
          unset-current-credentials: true
