# Kept.
resource "aws_rds_cluster" "it" {
  cluster_identifier_prefix = "cluster"
  engine                    = "aurora-postgresql"
  master_username           = "admin1"
  master_password           = "password-of-the-cluster"
  skip_final_snapshot       = true
}
