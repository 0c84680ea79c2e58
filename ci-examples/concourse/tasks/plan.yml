# Saves a plan as plan/tfplan. Follow it with recover.yml in an `ensure`. See docs/ci/concourse.md.
platform: linux

inputs: [{ name: source }]
# recover reaches the backend through the initialised directory, so source is an output too.
outputs: [{ name: source }, { name: runs }, { name: plan }]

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
  # No change starts after the timeout, and those in flight then get the grace. Keep the sum 3 minutes
  # short of the step's `timeout:`, whose clock starts before the inputs arrive. These fit `timeout: 1h`.
  TFBELAY_TIMEOUT: 50m
  TFBELAY_TIMEOUT_GRACE: 7m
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
      plan=$PWD/plan/tfplan
      cd "source/$MODULE"
      # Concourse signals the task's first process alone, hence exec.
      exec tfbelay -- sh -ec '
        "$ENGINE" init -input=false
        "$ENGINE" plan -input=false -out="$1"
      ' sh "$plan"
