# What the examples in types/ stand on. The cloud also has a database cluster and an EKS cluster named "base".
provider "aws" {
  region                      = "us-east-1"
  max_retries                 = 1
  skip_credentials_validation = true
  skip_requesting_account_id  = true
}

variable "vpc" {}
variable "group" {}
variable "subnets" { type = list(string) }

locals {
  role = "arn:aws:iam::123456789012:role/base"
  # One of the images that moto starts with.
  image = "ami-12c6146b"
}
