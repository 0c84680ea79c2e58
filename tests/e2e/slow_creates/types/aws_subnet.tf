# Replaced.
resource "aws_subnet" "it" {
  vpc_id     = var.vpc
  cidr_block = "10.0.9.0/24"
}
