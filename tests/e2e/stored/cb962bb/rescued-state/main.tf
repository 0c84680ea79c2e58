terraform {
  backend "http" {
    address        = "http://state.test/state"
    lock_address   = "http://state.test/state"
    unlock_address = "http://state.test/state"
    retry_max      = 0
  }
}

resource "random_id" "old" {
  byte_length = 4
}

resource "random_password" "made" {
  length = 12
}

resource "time_sleep" "open" {
  create_duration = "4s"
  depends_on      = [random_password.made]
}
