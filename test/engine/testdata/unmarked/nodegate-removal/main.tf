# Removes each node from its cluster before its VM is destroyed or replaced. It needs no provider.
# It is a module of its own so that it can be switched off safely: deleting its block removes no node.
terraform {
  required_version = ">= 1.4"
}

variable "vm_ids" {
  type        = map(string)
  description = "The id of each node's VM, by the node's name. A node is removed when its name goes or its id changes."
}

variable "config_file" {
  type        = string
  description = "A nodegate config with server, cluster and apiTokenFile, on the machine that runs Terraform."
}

# Each of these depends on a VM, so Terraform destroys it first, and the node is drained while its host is still up.
# The command runs on the machine that runs Terraform, so it also works when the host is dead.
resource "terraform_data" "node" {
  for_each = toset(keys(var.vm_ids))

  triggers_replace = var.vm_ids[each.key]
  # A destroy provisioner can read only its own resource. This keeps the file's path in the state, and not the token.
  input = var.config_file

  provisioner "local-exec" {
    when = destroy
    # Terraform destroys several resources at once, and flock lets only one node leave at a time.
    # It locks an open descriptor, because given a name it would create a config that is missing.
    command = <<-EOT
      [ -z "$SKIP_NODE_REMOVAL" ] || exit 0
      { flock 9 && nodegate remove --yes --config "$CONFIG" -- "$NODE"; } 9<"$CONFIG"
    EOT
    environment = {
      CONFIG = self.input
      NODE   = each.key
    }
  }
}
