variable "package" {
  type        = string
  description = "The deb or rpm from make dist"
}

variable "settings" {
  type        = string
  description = "A config file with what all clones share, such as kubernetesVersion or images"
}

build {
  sources = ["source.qemu.template"]

  provisioner "file" {
    source      = var.package
    destination = "/tmp/nodegate-package"
  }

  provisioner "file" {
    source      = var.settings
    destination = "/tmp/nodegate-settings"
  }

  # This must be the last provisioner.
  provisioner "shell" {
    script = "${path.root}/bake.sh"
  }
}
