# Kept.
resource "aws_dynamodb_table" "it" {
  name         = "table"
  billing_mode = "PAY_PER_REQUEST"
  hash_key     = "key"
  attribute {
    name = "key"
    type = "S"
  }
  lifecycle { prevent_destroy = true }
}
