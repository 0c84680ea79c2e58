# Kept.
resource "aws_db_instance" "it" {
  identifier          = "database"
  engine              = "postgres"
  instance_class      = "db.t3.micro"
  allocated_storage   = 10
  username            = "admin1"
  password_wo         = "password-that-only-the-log-has"
  password_wo_version = 1
  deletion_protection = true
  skip_final_snapshot = true
}
