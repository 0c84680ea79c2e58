# Kept.
resource "aws_eks_cluster" "it" {
  name     = "kubernetes"
  role_arn = local.role
  vpc_config { subnet_ids = var.subnets }
}
