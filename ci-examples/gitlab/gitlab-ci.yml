# GitLab CI, on any executor: plan, approve, apply. Copy to .gitlab-ci.yml. See docs/ci/gitlab.md.
#
# CI/CD variables: TOOLS_IMAGE, which holds terraform and tfbelay (../image/Dockerfile); AWS_ROLE_ARN,
# a role that trusts GitLab's OIDC provider; and AWS_REGION. The configuration has an s3 backend.
# The shell executor ignores the image, and needs both programs on its PATH.
stages: [plan, apply]

variables:
  TFBELAY_DISMISS:
    value: ""
    description: The ID of a run that blocks applies, once you have seen to what its report names

.terraform:
  image: $TOOLS_IMAGE
  rules:
    - if: $CI_COMMIT_BRANCH == $CI_DEFAULT_BRANCH
  resource_group: terraform
  interruptible: false
  timeout: 1h
  id_tokens:
    AWS_WEB_IDENTITY_TOKEN:
      aud: sts.amazonaws.com
  # after_script is a new shell: it has these, and nothing that `script` exports.
  variables:
    # Each program trades the token for fresh credentials when it needs them.
    AWS_WEB_IDENTITY_TOKEN_FILE: ${CI_PROJECT_DIR}.aws-token
    # Beside the checkout: on the volume that after_script sees, and in no cache or artifact.
    TFBELAY_RUN_DIR: ${CI_PROJECT_DIR}.tfbelay
    # If a job loses its runner, the next one repairs the state from the store.
    TFBELAY_STORE: auto
    # A job that reaches GitLab's own timeout gets no after_script, so stop ahead of it.
    TFBELAY_DEADLINE: auto
  before_script:
    - (umask 077 && printf %s "$AWS_WEB_IDENTITY_TOKEN" >"$AWS_WEB_IDENTITY_TOKEN_FILE")
    - tfbelay -- terraform init -input=false
  after_script:
    - trap 'rm -f "$AWS_WEB_IDENTITY_TOKEN_FILE"' EXIT
    # The Docker executor has removed the script's container by now, which this one cannot see.
    - tfbelay recover --assume-dead

plan:
  extends: .terraform
  stage: plan
  script:
    - tfbelay -- terraform plan -input=false -out=tfplan
  # A saved plan holds the state's secrets. With no access, only later jobs get it.
  artifacts:
    paths: [tfplan]
    access: none
    expire_in: 1 day

apply:
  extends: .terraform
  stage: apply
  needs: [plan]
  when: manual
  # Without this, GitLab lets a manual job fail and the pipeline pass.
  allow_failure: false
  environment: production
  script:
    - tfbelay -- terraform apply -input=false tfplan
