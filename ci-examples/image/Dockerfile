# Terraform with tfbelay beside it, for the examples that run in a container.
# Put the static binary in this directory under the name `tfbelay`, then build and push.
FROM hashicorp/terraform:1.15.5
RUN apk add --no-cache bash
COPY --chmod=755 tfbelay /usr/local/bin/tfbelay
ENTRYPOINT []
