# Workers on EC2, from a stock image. Each installs nodegate at its first boot.
terraform {
  required_providers {
    aws = { source = "hashicorp/aws" }
  }
}

variable "join_command" {
  type      = string
  sensitive = true
}

variable "package" {
  type = object({ url = string, sha256 = string })
}

variable "placement" {
  type = object({ ami = string, subnet_id = string, security_group_ids = list(string) })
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
  package      = var.package
  config       = { internalAddress = "awslocal" }
}

resource "aws_instance" "worker" {
  for_each               = local.workers
  ami                    = var.placement.ami
  subnet_id              = var.placement.subnet_id
  vpc_security_group_ids = var.placement.security_group_ids
  instance_type          = "m6i.large"
  tags                   = { Name = each.key, NodegateMark = module.workers.marks[each.key] }

  # EC2 takes at most 16 kB of user-data, and cloud-init unpacks gzip.
  user_data_base64 = base64gzip(module.workers.user_data[each.key])

  root_block_device {
    volume_size = 60
  }

  # The user-data holds the join token. With one hop, pods cannot read it from the metadata service.
  metadata_options {
    http_tokens                 = "required"
    http_put_response_hop_limit = 1
  }

  # This drains and removes the node before its VM is destroyed. If that fails, the VM is kept.
  provisioner "local-exec" {
    when    = destroy
    command = "sh ../../nodegate/remove.sh"
    environment = {
      CONFIG = "remove.yaml"
      NODE   = each.key
      MARK   = try(self.tags["NodegateMark"], "")
    }
  }

  # The user-data and the mark differ in every run, and an instance must keep those with which it was created.
  lifecycle {
    ignore_changes = [user_data_base64, tags["NodegateMark"]]
  }
}
