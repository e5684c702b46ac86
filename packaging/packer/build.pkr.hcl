packer {
  required_version = ">= 1.9.5"
}

variable "package" {
  type        = string
  description = "The deb or rpm from make dist."
}

variable "settings" {
  type        = string
  description = "A config file with what all clones share, such as kubernetesVersion or images."
}

variable "files" {
  type        = list(string)
  default     = []
  description = "Files that the settings name, without a folder, such as a registry's CA and password. Passwords do not stay."
}

variable "archives" {
  type        = list(string)
  default     = []
  description = "Image archives to stage, as from an RKE2 or K3s release or from docker save."
}

variable "keep_logins" {
  type        = bool
  default     = false
  description = "Leave the logins to registries and proxies in the template, for every clone to use."
}

variable "authorized_keys" {
  type        = list(string)
  default     = []
  description = "Public SSH keys that the build's user trusts on every clone. They replace the keys that it had during the build."
}

build {
  sources = ["source.qemu.template"]

  # The uploads go into a private folder, since some hold passwords. It is not in /tmp, which may be too small for archives.
  provisioner "shell" {
    inline = ["umask 077", "mkdir /var/tmp/nodegate-build /var/tmp/nodegate-build/files /var/tmp/nodegate-build/archives"]
  }

  dynamic "provisioner" {
    labels = ["file"]
    for_each = merge(
      { package = var.package, settings = var.settings },
      { for file in var.files : "files/${basename(file)}" => file },
      { for file in var.archives : "archives/${basename(file)}" => file },
    )
    content {
      source      = provisioner.value
      destination = "/var/tmp/nodegate-build/${provisioner.key}"
    }
  }

  # This must be the last provisioner, because whatever runs after the seal may give the template an identity again.
  provisioner "shell" {
    script = "${path.root}/bake.sh"
    env = {
      KEEP_LOGINS     = var.keep_logins
      AUTHORIZED_KEYS = base64encode(join("", formatlist("%s\n", var.authorized_keys)))
    }
  }
}
