# Workers on vSphere, cloned from a template that has nodegate and cloud-init 21.3 or later.
terraform {
  required_providers {
    vsphere = { source = "vmware/vsphere" }
  }
}

variable "join_command" {
  type      = string
  sensitive = true
}

variable "placement" {
  type = object({ template_uuid = string, guest_id = string, resource_pool_id = string, datastore_id = string, network_id = string })
}

locals {
  workers = toset(["web-1", "web-2", "web-3"])
}

module "workers" {
  source       = "../../nodegate"
  node_names   = local.workers
  join_command = var.join_command
  roles        = ["worker"]
  mark_vms     = true
}

resource "vsphere_virtual_machine" "worker" {
  for_each         = local.workers
  name             = each.key
  guest_id         = var.placement.guest_id
  resource_pool_id = var.placement.resource_pool_id
  datastore_id     = var.placement.datastore_id
  num_cpus         = 4
  memory           = 8192

  network_interface {
    network_id = var.placement.network_id
  }

  disk {
    label = "disk0"
    size  = 60
  }

  clone {
    template_uuid = var.placement.template_uuid
  }

  # cloud-init's VMware data source reads the guestinfo keys.
  extra_config = {
    "guestinfo.metadata"          = base64encode(jsonencode({ instance-id = each.key, local-hostname = each.key }))
    "guestinfo.metadata.encoding" = "base64"
    "guestinfo.userdata"          = base64encode(module.workers.user_data[each.key])
    "guestinfo.userdata.encoding" = "base64"
    "nodegate.mark"               = module.workers.marks[each.key]
  }

  # This drains and removes the node before its VM is destroyed. If that fails, the VM is kept.
  provisioner "local-exec" {
    when    = destroy
    command = "sh ../../nodegate/remove.sh"
    environment = {
      CONFIG = "remove.yaml"
      NODE   = each.key
      MARK   = try(self.extra_config["nodegate.mark"], "")
    }
  }

  # The user-data and the mark differ in every run, and a VM must keep those with which it was created.
  lifecycle {
    ignore_changes = [extra_config]
  }
}
