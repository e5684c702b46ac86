# "present" joins the host to the cluster, "checked" only runs the checks, "absent" removes it, and "patched" patches and reboots it.
nodegate_state: present
# Whether the checks send their result for "nodegate fleet". By default they do if nodegate_config has a place for reports.
nodegate_check_report: "{{ 'lease' in nodegate_config or 'report' in nodegate_config }}"

# A deb or rpm, as a file on the controller or as a URL. Leave it empty for hosts that have nodegate already.
nodegate_package: ""
# A URL needs the package's SHA-256, which is in the release's SHA256SUMS.
nodegate_package_sha256: ""
# How long to wait for another program, such as unattended-upgrades, to release the package manager's lock.
nodegate_package_lock_seconds: 600

# The registration command from Rancher.
nodegate_command: ""
# Any of etcd, controlplane and worker. Leave it empty to take the roles from the command.
nodegate_roles: []
# The node's name. Leave it empty to use the hostname. Removing a host that does not answer needs it.
nodegate_node_name: ""
# Any other keys of nodegate's config, such as env, labels, registries, lease and report.
nodegate_config: {}
# Files to put beside the config, as a map from name to content. The config refers to them by name.
nodegate_files: {}

# Whether to wait for the join, and for how long.
nodegate_wait: true
nodegate_wait_timeout: 35m
# Whether to enable nodegate-health.service, which keeps checking the node after the join.
nodegate_health: false

# Removing a node needs an API token. It is not written to the host.
nodegate_api_token: ""
# The cluster's name. Removing a host that does not answer needs it only if nodegate_command is not set.
nodegate_cluster: ""
# Whether to clean a host after its node has been removed, so that it can join again.
nodegate_clean: true
# The machine that removes a host which does not answer. It needs nodegate installed.
nodegate_remove_from: localhost
# Whether to remove a node that holds the only copy of a volume. That volume's data is lost.
nodegate_abandon_volumes: false
# The folder on the controller that notes each finished removal. A name that the cluster does not list is an error for a
# host that does not answer, unless its removal is noted here or nodegate_ok_if_gone is true.
nodegate_removal_notes: "{{ lookup('env', 'XDG_STATE_HOME') | default(lookup('env', 'HOME') ~ '/.local/state', true) }}/nodegate/removed"
nodegate_ok_if_gone: false

# Patching a node runs this shell command and then reboots, between "nodegate maintain begin" and "end". Those wait for up to
# nodegate_wait_timeout each, and need nodegate_api_token on an etcd or control-plane node.
nodegate_patch_command: ""
nodegate_reboot: true
nodegate_reboot_seconds: 1200
# How many hosts are patched together. Raise it only for workers, as an extra variable.
nodegate_patch_at_once: 1
# Whether to patch a node that its cluster is too small to spare, and to evict pods that no controller will make again.
nodegate_accept_downtime: false
nodegate_evict_unmanaged: false
