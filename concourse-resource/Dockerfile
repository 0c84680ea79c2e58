# ljfranklin/terraform-resource, with tfbelay in front of each put. See docs/ci/concourse-resource.md.
# In this directory, with the static binary from a release or from scripts/package:
#
#   cp "../dist/tfbelay-linux-$(uname -m)" tfbelay
#   docker build --target terraform --tag YOUR_REGISTRY/terraform-resource .
#
# For OpenTofu, also copy its `tofu` binary here, and build with `--target opentofu`.

# The resource's tags are the versions of Terraform.
ARG TERRAFORM_VERSION=1.15.1

FROM ljfranklin/terraform-resource:${TERRAFORM_VERSION} AS terraform
COPY --chmod=755 tfbelay /usr/local/bin/tfbelay
RUN tfbelay --version && mv /opt/resource/out /opt/resource/out.upstream
COPY --chmod=755 out /opt/resource/out

FROM terraform AS opentofu
COPY --chmod=755 tofu /usr/local/bin/tofu
# The resource knows only the name `terraform`.
RUN ln -sf tofu /usr/local/bin/terraform && terraform version
