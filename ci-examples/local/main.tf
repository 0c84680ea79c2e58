# Needs no account and no provider. `slow` leaves time to press Ctrl-C.
resource "terraform_data" "quick" {
  count = 5
}

variable "seconds" {
  type    = number
  default = 60
}

resource "terraform_data" "slow" {
  depends_on = [terraform_data.quick]

  provisioner "local-exec" {
    command = "sleep ${var.seconds}"
  }
}
