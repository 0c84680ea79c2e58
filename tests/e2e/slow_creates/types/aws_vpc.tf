# Replaced.
resource "aws_vpc" "it" { cidr_block = "10.1.0.0/16" }
