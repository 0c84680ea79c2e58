# Kept.
resource "aws_nat_gateway" "it" {
  connectivity_type = "private"
  subnet_id         = var.subnets[0]
}
