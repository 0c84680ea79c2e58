# Kept.
resource "aws_opensearch_domain" "it" {
  domain_name    = "search"
  engine_version = "OpenSearch_2.11"
}
