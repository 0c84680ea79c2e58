# GitLab CI, on any executor. Copy to .gitlab-ci.yml. See docs/ci/gitlab.md.
#
# CI/CD variable: TOOLS_IMAGE, which holds terraform and tfbelay (../image/Dockerfile).
# The shell executor ignores the image and needs both on its PATH.
apply:
  image: $TOOLS_IMAGE
  rules:
    - if: $CI_COMMIT_BRANCH == $CI_DEFAULT_BRANCH
  resource_group: terraform
  interruptible: false
  timeout: 1h
  variables:
    # Beside the checkout: on the volume that after_script sees, and in no cache or artifact.
    TFBELAY_RUN_DIR: ${CI_PROJECT_DIR}.tfbelay
    # A job that reaches GitLab's own timeout gets no after_script, so stop ahead of it.
    TFBELAY_DEADLINE: auto
  script:
    - tfbelay -- terraform init -input=false
    - tfbelay -- terraform apply -input=false -auto-approve
  after_script:
    # The Docker executor has removed the script's container by now, which this one cannot see.
    - tfbelay recover --assume-dead
