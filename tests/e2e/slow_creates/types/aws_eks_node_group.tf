# Kept.
resource "aws_eks_node_group" "it" {
  cluster_name           = "base"
  node_group_name_prefix = "nodes"
  node_role_arn          = local.role
  subnet_ids             = var.subnets
  scaling_config {
    desired_size = 1
    min_size     = 1
    max_size     = 1
  }
  # moto makes up a value for this.
  lifecycle { ignore_changes = [remote_access] }
}
