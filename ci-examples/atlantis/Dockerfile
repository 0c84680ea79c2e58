# Atlantis with tfbelay in the place of each engine. See docs/ci/atlantis.md.
# In this directory, with the static binary from a release or from scripts/package:
#
#   cp "../../dist/tfbelay-linux-$(uname -m)" tfbelay
#   docker build --tag YOUR_REGISTRY/atlantis . && docker push YOUR_REGISTRY/atlantis
FROM ghcr.io/runatlantis/atlantis:v0.47.1
USER root
COPY --chmod=755 tfbelay link-engines.sh /usr/local/bin/
# Add each other version that your projects use here, under a name like /usr/local/bin/terraform1.15.5.
RUN link-engines.sh /usr/local/bin /opt/tfbelay/links
USER atlantis

ENV PATH=/opt/tfbelay/links:$PATH
# Atlantis calls an engine that it has downloaded by its path, and so without tfbelay.
ENV ATLANTIS_TF_DOWNLOAD=false
# If the container is killed, the next plan repairs the state from the store.
ENV TFBELAY_STORE=auto
