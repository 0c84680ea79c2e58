# Replaced.
resource "aws_security_group" "it" { vpc_id = var.vpc }
