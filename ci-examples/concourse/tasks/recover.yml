# Finishes what a stopped plan.yml or apply.yml left. Give it the same params. See docs/ci/concourse.md.
platform: linux

inputs: [{ name: source }, { name: runs }]

params:
  # terraform or tofu.
  ENGINE: terraform
  # The root module's directory inside `source`.
  MODULE: .
  TFBELAY_STORE: ""
  TFBELAY_KEY: ""
  TFBELAY_JOURNAL: ""
  TFBELAY_BLOCK_ON_LOSS: ""
  # The ID of a run that blocks applies, once you have seen to what its report names.
  TFBELAY_DISMISS: ""
  # recover ignores these two and ENGINE. They are here so that all three tasks take the same params.
  TFBELAY_TIMEOUT: ""
  TFBELAY_TIMEOUT_GRACE: ""
  # Tells tfbelay that this task's files go with the build, which Concourse does not say.
  CI_DISPOSABLE_ENVIRONMENT: "true"
  # For AWS by OIDC. Any other variable that the engine reads can be a param too.
  AWS_REGION: ""
  AWS_ROLE_ARN: ""
  AWS_WEB_IDENTITY_TOKEN: ""

run:
  path: sh
  args:
    - -ec
    - |
      if [ -n "$AWS_WEB_IDENTITY_TOKEN" ]; then
        AWS_WEB_IDENTITY_TOKEN_FILE=$(mktemp)
        export AWS_WEB_IDENTITY_TOKEN_FILE
        printf %s "$AWS_WEB_IDENTITY_TOKEN" >"$AWS_WEB_IDENTITY_TOKEN_FILE"
      fi
      export TFBELAY_RUN_DIR="$PWD/runs"
      cd "source/$MODULE"
      # No --assume-dead: on Concourse an engine can outlive its task. The store's lease proves its death.
      exec tfbelay recover
