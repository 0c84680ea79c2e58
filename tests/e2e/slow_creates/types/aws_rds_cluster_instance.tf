# Kept.
resource "aws_rds_cluster_instance" "it" {
  identifier         = "member"
  cluster_identifier = "base"
  engine             = "aurora-postgresql"
  instance_class     = "db.r5.large"
}
