- name: Look at the host
  ansible.builtin.import_tasks: status.yml

# The name is never guessed from the inventory, because a wrong guess would remove another host's node.
- name: Check that the node can be named and removed
  ansible.builtin.assert:
    that:
      - nodegate_api_token | length > 0
      - _nodegate_status | length > 0 or _nodegate_settings.nodeName | default('{') is not search('{|^(short|fqdn)$')
    fail_msg: >-
      Removing a node needs nodegate_api_token. If the host does not answer or has no nodegate, it also needs
      the node's exact name in nodegate_node_name.
    quiet: true

# Dead hosts go first, since the cluster may not be able to spare a live node until they are gone.
- name: Remove the node of a host that cannot do it itself
  ansible.builtin.command:
    argv: "{{ _nodegate_remove + ['--config', '/dev/stdin', '--', _nodegate_settings.nodeName] }}"
    stdin: "{{ _nodegate_settings | combine({'apiToken': nodegate_api_token}) | to_json(ensure_ascii=False) }}"
  delegate_to: "{{ nodegate_remove_from }}"
  become: "{{ nodegate_remove_from != 'localhost' }}"
  register: _nodegate_removed_elsewhere
  throttle: 1
  check_mode: false
  no_log: true
  failed_when: false
  changed_when: _nodegate_removed_elsewhere.rc == 0 and (_nodegate_removed_elsewhere.stdout | from_json).nodes[0].state != 'absent'
  when: _nodegate_status | length == 0

# A host that nodegate did not join may still be a node. This fails for such a host, where the role would otherwise report success.
- name: Check that a host which has no join is no node
  ansible.builtin.command: nodegate clean --dry-run
  check_mode: false
  changed_when: false
  when: _nodegate_status | length > 0 and 'nodeName' not in _nodegate_status

# A host that answers removes its own node, from the cluster that it really joined and by its Machine's name where it has one.
# So a node of the same name on another host is never taken for it.
- name: Remove the host's node
  ansible.builtin.command:
    argv: "{{ _nodegate_remove + ['--api-token-file', '/dev/stdin', '--', _nodegate_status.machine | default(_nodegate_status.nodeName)] }}"
    stdin: "{{ nodegate_api_token }}"
    removes: /etc/nodegate/config.yaml
  register: _nodegate_removed
  throttle: 1
  check_mode: false
  no_log: true
  failed_when: false
  changed_when: _nodegate_removed.rc == 0 and _nodegate_removed.stdout is match('{') and (_nodegate_removed.stdout | from_json).nodes[0].state != 'absent'
  when: "'nodeName' in _nodegate_status"

- name: Say why the node was not removed
  ansible.builtin.fail:
    msg: "{{ result.stderr | default(result.msg, true) }}"
  vars:
    result: "{{ _nodegate_removed if _nodegate_status else _nodegate_removed_elsewhere }}"
  when: result.rc | default(0) != 0

- name: Stop the host from joining again
  ansible.builtin.systemd:
    name: "{{ item }}"
    enabled: false
    state: stopped
  loop: [nodegate-health, nodegate]
  when: _nodegate_status | length > 0

# If this run has deleted the host's own node, that is proof that it is gone, as it is for "nodegate leave". In any other
# case nodegate must find the proof itself, because a Rancher that is being restored does not list live nodes either.
- name: Clean the host
  ansible.builtin.command:
    argv: "{{ ['nodegate', 'clean', '--yes', '--api-token-file', '/dev/stdin'] + (['--force'] if _nodegate_removed is changed else []) }}"
    stdin: "{{ nodegate_api_token }}"
    removes: /etc/nodegate/config.yaml
  register: _nodegate_cleaned
  no_log: true
  failed_when: false
  when: _nodegate_status | length > 0 and nodegate_clean | bool

- name: Say why the host was not cleaned
  ansible.builtin.fail:
    msg: "{{ _nodegate_cleaned.stderr }}"
  when: _nodegate_cleaned.rc | default(0) != 0

- name: Delete the config and its files
  ansible.builtin.file:
    path: /etc/nodegate/{{ item }}
    state: absent
  loop: "{{ nodegate_files | list + ['config.yaml'] }}"
  diff: false
  when: _nodegate_status | length > 0
