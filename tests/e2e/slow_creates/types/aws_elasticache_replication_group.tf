# Kept.
resource "aws_elasticache_replication_group" "it" {
  replication_group_id = "replicas"
  description          = "replicas"
  engine               = "redis"
  node_type            = "cache.t3.micro"
  num_cache_clusters   = 1
}
