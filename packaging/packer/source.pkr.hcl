# The machine to build on. Replace this with your own builder, and name it in build.pkr.hcl.
packer {
  required_plugins {
    qemu = {
      source  = "github.com/hashicorp/qemu"
      version = "~> 1"
    }
  }
}

variable "image" {
  type        = string
  description = "A cloud image that has cloud-init"
}

variable "image_checksum" {
  type = string
}

variable "ssh_username" {
  type = string
}

variable "ssh_private_key_file" {
  type        = string
  description = "Its public key must be beside it, ending in .pub"
}

source "qemu" "template" {
  iso_url              = var.image
  iso_checksum         = var.image_checksum
  disk_image           = true
  disk_size            = "20G"
  memory               = 2048
  headless             = true
  ssh_username         = var.ssh_username
  ssh_private_key_file = var.ssh_private_key_file

  # QEMU's default CPU is below x86-64-v2, on which RHEL 9 and its kin do not boot. Unlike "host", this works without KVM too.
  cpu_model = "max"

  # The free blocks are discarded, since they still hold the passwords and the keys that seal has deleted.
  disk_discard     = "unmap"
  shutdown_command = "sudo sh -c 'sync; fstrim --all; poweroff'"

  cd_label = "cidata"
  cd_content = {
    "meta-data" = "local-hostname: template"
    "user-data" = "#cloud-config\nssh_authorized_keys: [${jsonencode(trimspace(file("${var.ssh_private_key_file}.pub")))}]"
  }
}
