# `terraform_data` is built into the engine, so this needs no provider and no cloud account.

variable "name" {
  type = string
}

variable "replicas" {
  type = number
}

resource "terraform_data" "replica" {
  count = var.replicas
  input = "${var.name}-${count.index}"
}

output "replicas" {
  value = terraform_data.replica[*].output
}
