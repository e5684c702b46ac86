_nodegate_is_url: "{{ nodegate_package is match('https?://') }}"
_nodegate_package_name: "{{ (nodegate_package | urlsplit('path') if _nodegate_is_url else nodegate_package) | basename }}"
_nodegate_package_file: /var/cache/{{ _nodegate_package_name }}
_nodegate_is_deb: "{{ _nodegate_package_name.endswith('.deb') }}"

# The whole config: nodegate_config, and those of the short variables that are set.
_nodegate_settings: >-
  {{ nodegate_config | combine(
       {'joinCommand': nodegate_command, 'roles': nodegate_roles, 'nodeName': nodegate_node_name}
       | dict2items | selectattr('value') | items2dict) }}

# What follows is for removing a node. A host that answers and has nodegate removes its own node, from the cluster that
# it really joined, and by its Machine's name where it has one. So a namesake on another host is never taken for it.
_nodegate_answers: "{{ _nodegate_status | length > 0 }}"
_nodegate_remover: "{{ inventory_hostname if _nodegate_answers else nodegate_remove_from }}"
_nodegate_node: "{{ (_nodegate_status.machine | default(_nodegate_status.nodeName) if _nodegate_answers else _nodegate_settings.nodeName) | default('') }}"
_nodegate_cluster: "{{ _nodegate_status.clusterId | default(_nodegate_status.clusterName) | default(nodegate_cluster) }}"
_nodegate_api_flags: >-
  {{ ['--config', (_nodegate_scratch.path | default('/etc/nodegate')) ~ '/config.yaml', '--api-token-file', '/dev/stdin']
     + (['--cluster', _nodegate_cluster] if _nodegate_cluster else []) }}
