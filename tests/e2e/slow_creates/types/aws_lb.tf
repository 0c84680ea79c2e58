# Kept.
resource "aws_lb" "it" {
  name    = "balancer"
  subnets = var.subnets
}
