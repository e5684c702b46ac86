# This removes _nodegate_node. Unless its host has proved it to be its own (_nodegate_proved), the node must be down.
# _nodegate_known_gone means that the name is known to be right, so it is no error if the cluster does not list it.
- name: Remove the node
  ansible.builtin.command:
    argv: >-
      {{ ['nodegate', 'remove', '-o', 'json', '--dry-run' if ansible_check_mode else '--yes'] + _nodegate_api_flags + _nodegate_waivers
         + ([] if _nodegate_proved | bool else ['--only-if-down'])
         + (['--ok-if-gone'] if _nodegate_known_gone | bool or nodegate_ok_if_gone | bool else [])
         + ['--', _nodegate_node] }}
    stdin: "{{ nodegate_api_token }}"
  delegate_to: "{{ _nodegate_remover }}"
  become: "{{ _nodegate_remover != 'localhost' }}"
  register: _nodegate_removed
  throttle: 1
  check_mode: false
  no_log: true
  failed_when: false
  changed_when: _nodegate_removed.rc == 0 and (_nodegate_removed.stdout | from_json).nodes[0].state != 'absent'

# Even with --ok-if-gone, nodegate takes web-a for a slip if the cluster lists web-b. A name that is known to be right is no slip.
- name: Say why the node was not removed
  ansible.builtin.fail:
    msg: "{{ {'reason': reason, 'error': _nodegate_removed.stderr | default(_nodegate_removed.msg, true)} | combine(about_host, about_role) }}"
  vars:
    reason: "{{ (_nodegate_removed.stdout | default('{}', true) | from_json).error.reason | default('') }}"
    about_host: "{{ {} if _nodegate_answers else {'host': _nodegate_asked.msg | default('It has no nodegate.', true)} }}"
    about_role: "{{ {'remedy': remedies[reason]} if reason in remedies else {} }}"
    # nodegate's own remedies name its flags, and these name the role's variables.
    remedies:
      node-unknown: Correct nodegate_node_name. If it is right and the node is gone already, set nodegate_ok_if_gone.
      node-left-behind: If a Node that the error names was this host's, remove it with "nodegate remove". If not, leave this host out.
      node-not-down: Mend the login, and install nodegate if the host has none. If the host has just died, run again once its node is NotReady.
      only-copy-of-volume: Move the data first. To lose it, set nodegate_abandon_volumes.
  when: _nodegate_removed.rc != 0 and not (_nodegate_known_gone | bool and reason == 'node-unknown')
