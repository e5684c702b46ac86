variable "node_names" {
  type        = set(string)
  description = "The names that the hosts will have in the cluster. The output user_data has an entry for each."

  validation {
    condition     = alltrue([for name in var.node_names : can(regex("^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$", name)) && !contains(["short", "fqdn"], name)])
    error_message = "A node's name is made of lower-case letters, digits, dashes and dots, and is not \"short\" or \"fqdn\"."
  }
}

variable "join_command" {
  type        = string
  sensitive   = true
  description = "The registration command from Rancher, such as a cluster's node_command."
}

variable "roles" {
  type        = list(string)
  description = "Any of etcd, controlplane and worker."

  validation {
    condition     = length(var.roles) > 0 && length(setsubtract(var.roles, ["etcd", "controlplane", "worker"])) == 0
    error_message = "Give one or more of etcd, controlplane and worker."
  }
}

variable "config" {
  type        = any
  default     = {}
  sensitive   = true
  description = "Any other keys of nodegate's config, such as env, labels, registries, lease and report."
}

variable "files" {
  type        = map(string)
  default     = {}
  sensitive   = true
  description = "Files to put beside the config, from name to content. The config refers to them by name."
}

variable "mark_vms" {
  type        = bool
  default     = false
  description = "Whether to give each new VM the mark by which remove.sh knows its node. The user-data then differs in every run, so the VMs must ignore changes to it."
}

variable "package" {
  type        = object({ url = string, sha256 = string })
  default     = null
  description = "A deb, rpm or tar.gz to install on hosts whose template has no nodegate."

  validation {
    condition     = var.package == null || can(regex("^[0-9a-f]{64} https?://[^?]+[.](deb|rpm|tar[.]gz)([?]|$)", "${var.package.sha256} ${var.package.url}"))
    error_message = "The url must name a deb, an rpm or a tar.gz, and sha256 must be its 64 hex digits."
  }
}
