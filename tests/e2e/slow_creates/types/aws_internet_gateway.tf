# Replaced.
resource "aws_internet_gateway" "it" {}
