# Replaced.
resource "aws_route_table" "it" { vpc_id = var.vpc }
