# Makes the cloud-init user-data for a group of hosts that have the same roles. It needs no provider.
terraform {
  required_version = ">= 1.4"
}

locals {
  # A null stands for a setting that is not made, as it does elsewhere in Terraform.
  env    = { for name, value in try(merge(var.config.env), {}) : name => value if value != null }
  config = merge(var.config, { env = local.env })

  # The package is downloaded through the proxy that the node will use.
  proxy = [for name, value in local.env : "${lower(name)}=${value}" if can(regex("(?i)^(https?|no)_proxy$", name))]

  install = var.package == null ? [] : [concat(["env"], local.proxy, ["sh", "/run/nodegate-install.sh", var.package.url, var.package.sha256])]
  script  = var.package == null ? {} : { "/run/nodegate-install.sh" = file("${path.module}/install.sh") }

  # uuid gives a new mark in every run, and a VM keeps the one with which it was created. A mark that was kept in a
  # resource would outlive "-replace", and pass to the VM's replacement.
  marks  = { for node in var.node_names : node => uuid() if var.mark_vms }
  labels = { for node, mark in local.marks : node => { labels = merge(lookup(local.config, "labels", null), { "nodegate.io/vm" = mark }) } }

  # JSON is YAML, and it quotes every value correctly whatever is in it.
  files = {
    for node in var.node_names : node => merge(
      local.script,
      { for name, content in var.files : "/etc/nodegate/${name}" => content },
      { "/etc/nodegate/config.yaml" = jsonencode(merge(
        local.config,
        lookup(local.labels, node, null),
        { joinCommand = var.join_command, roles = var.roles, nodeName = node },
      )) },
    )
  }
}

output "user_data" {
  description = "The user-data of each host, by its node's name."
  sensitive   = true
  value = {
    for node, files in local.files : node => "#cloud-config\n${yamlencode({
      write_files = [for path, content in files : { path = path, permissions = "0600", encoding = "b64", content = base64encode(content) }]
      runcmd      = concat(local.install, [["systemctl", "enable", "--now", "nodegate.service"]])
    })}"
  }
}

output "marks" {
  description = "The mark of each new VM, by its node's name. It is empty unless mark_vms is set."
  value       = local.marks
}
