# Replaced.
resource "aws_kms_key" "it" {}
