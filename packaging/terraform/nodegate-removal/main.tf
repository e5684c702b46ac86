# This module removes no node. It stops a config that still relies on it from destroying a VM whose node has not been
# drained. Give the VMs the provisioner that runs nodegate/remove.sh, and then delete this module's block.
#
# A module cannot do the removal. Terraform tracks dependencies by resource and not by instance, so a run that targets one
# VM destroys every instance of the resource below.
terraform {
  required_version = ">= 1.4"
}

variable "vm_ids" {
  type        = map(string)
  description = "The id of each node's VM, by the node's name."
}

variable "config_file" {
  type        = string
  description = "It is kept in the state, and is not read."
}

# Each of these depends on a VM, so Terraform destroys it first, and keeps the VM when that fails.
resource "terraform_data" "node" {
  for_each = toset(keys(var.vm_ids))

  triggers_replace = var.vm_ids[each.key]
  input            = var.config_file

  provisioner "local-exec" {
    when    = destroy
    command = <<-EOT
      [ "$SKIP_NODE_REMOVAL" != 1 ] || exit 0
      echo "The module nodegate-removal cannot tell which VMs are going, so it removes no node." >&2
      echo "Give the VMs the provisioner in nodegate's docs/terraform.md, and delete this module's block." >&2
      exit 1
    EOT
  }
}
