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
}

module "removal" {
  source      = "../../nodegate-removal"
  config_file = "${path.root}/remove.yaml"
  vm_ids      = { for name, vm in vsphere_virtual_machine.worker : name => vm.id }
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

  # cloud-init's VMware data source reads these keys.
  extra_config = {
    "guestinfo.metadata"          = base64encode(jsonencode({ instance-id = each.key, local-hostname = each.key }))
    "guestinfo.metadata.encoding" = "base64"
    "guestinfo.userdata"          = base64encode(module.workers.user_data[each.key])
    "guestinfo.userdata.encoding" = "base64"
  }

  # User-data is read only at the first boot, so a rotated token is no reason to touch a running node.
  lifecycle {
    ignore_changes = [extra_config]
  }
}
