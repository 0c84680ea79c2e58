# Kept.
resource "aws_instance" "it" {
  ami           = local.image
  instance_type = "m5.large"
  subnet_id     = var.subnets[0]
}
