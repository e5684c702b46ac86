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
# it really joined. Any other host's node is removed by name, from another machine.
_nodegate_answers: "{{ _nodegate_status | length > 0 }}"
_nodegate_remover: "{{ inventory_hostname if _nodegate_answers else nodegate_remove_from }}"
_nodegate_has_join: "{{ 'nodeName' in _nodegate_status or 'machine' in _nodegate_status }}"
# The node's name if the settings spell one out, and empty if they derive it from the host.
_nodegate_exact_name: "{{ '' if _nodegate_settings.nodeName | default('{') | string is search('{|^(short|fqdn)$') else _nodegate_settings.nodeName }}"
_nodegate_cluster: "{{ _nodegate_status.clusterId | default(_nodegate_status.clusterName) | default(nodegate_cluster) }}"
_nodegate_api_flags: >-
  {{ ['--config', (_nodegate_scratch.path | default('/etc/nodegate')) ~ '/config.yaml', '--api-token-file', '/dev/stdin']
     + (['--cluster', _nodegate_cluster] if _nodegate_cluster else []) }}
_nodegate_waivers: "{{ ['--abandon-volumes'] if nodegate_abandon_volumes | bool else [] }}"

# What a dry run of "leave" printed, and the id of the node that it proved to be the host's own. The id is empty if the
# cluster lists no such node.
_nodegate_rehearsed: "{{ _nodegate_rehearsal.stdout | default('{}', true) | from_json }}"
_nodegate_own_node: "{{ _nodegate_rehearsed.nodeId | default('') }}"

# The note's name is a digest of the host, the node and whatever names the cluster, so that it vouches for no other removal.
_nodegate_note: >-
  {{ nodegate_removal_notes }}/{{ ([inventory_hostname, _nodegate_exact_name, nodegate_cluster]
     + ['joinCommand', 'server', 'cluster'] | map('extract', _nodegate_settings) | map('default', '') | list) | to_json | hash('sha256') }}
