# Terraform with tfbelay beside it, for the Concourse tasks and the other examples that run in a container.
# In this directory, with the static binary from a release or from scripts/package:
#
#   cp "../../dist/tfbelay-linux-$(uname -m)" tfbelay
#   docker build --tag YOUR_REGISTRY/tools . && docker push YOUR_REGISTRY/tools
FROM hashicorp/terraform:1.15.5
RUN apk add --no-cache bash ca-certificates
COPY --chmod=755 tfbelay /usr/local/bin/tfbelay
RUN tfbelay --version
ENTRYPOINT []
