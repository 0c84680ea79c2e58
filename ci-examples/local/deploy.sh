#!/bin/sh
# An ordinary script that knows nothing of tfbelay. In this directory:
#
#   tfbelay -- ./deploy.sh     and press Ctrl-C, or close the window
#   tfbelay report             what happened, and what is left to do
set -eu

terraform init -input=false
terraform plan -input=false -out=deploy.tfplan
terraform apply deploy.tfplan
echo "deployed"
