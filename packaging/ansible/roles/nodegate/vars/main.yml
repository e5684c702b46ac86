_nodegate_is_url: "{{ nodegate_package is match('https?://') }}"
_nodegate_package_name: "{{ (nodegate_package | urlsplit('path') if _nodegate_is_url else nodegate_package) | basename }}"
_nodegate_package_file: /var/cache/{{ _nodegate_package_name }}
_nodegate_is_deb: "{{ _nodegate_package_name.endswith('.deb') }}"

# The whole config: nodegate_config, and those of the short variables that are set.
_nodegate_settings: >-
  {{ nodegate_config | combine(
       {'joinCommand': nodegate_command, 'roles': nodegate_roles, 'nodeName': nodegate_node_name}
       | dict2items | selectattr('value') | items2dict) }}

# The command that removes a node, without the source of the API token and the node's name.
_nodegate_cluster: "{{ _nodegate_status.clusterId | default(_nodegate_status.clusterName) | default(nodegate_cluster) }}"
_nodegate_remove: >-
  {{ ['nodegate', 'remove', '-o', 'json', '--dry-run' if ansible_check_mode else '--yes']
     + (['--cluster', _nodegate_cluster] if _nodegate_cluster else []) }}
