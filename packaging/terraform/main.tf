# Makes a custom cluster, and the user-data for each group of its hosts.
# Pass local.user_data["server"] or ["worker"] to a VM that is cloned from your template.
terraform {
  required_providers {
    rancher2 = { source = "rancher/rancher2" }
  }
}

variable "kubernetes_version" {
  type = string
}

resource "rancher2_cluster_v2" "this" {
  name               = "prod"
  kubernetes_version = var.kubernetes_version
}

locals {
  roles = {
    server = ["etcd", "controlplane"]
    worker = ["worker"]
  }

  # For RKE1, use rancher2_cluster.this.cluster_registration_token[0].node_command.
  user_data = {
    for group, roles in local.roles : group => templatefile("${path.module}/user-data.tftpl", {
      command = rancher2_cluster_v2.this.cluster_registration_token[0].node_command
      roles   = roles
    })
  }
}

output "user_data" {
  value     = local.user_data
  sensitive = true
}
