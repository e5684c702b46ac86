- name: Remove the node
  ansible.builtin.command:
    argv: "{{ ['nodegate', 'remove', '-o', 'json', '--dry-run' if ansible_check_mode else '--yes'] + _nodegate_api_flags + ['--', _nodegate_node] }}"
    stdin: "{{ nodegate_api_token }}"
  delegate_to: "{{ _nodegate_remover }}"
  become: "{{ _nodegate_remover != 'localhost' }}"
  register: _nodegate_removed
  throttle: 1
  check_mode: false
  no_log: true
  failed_when: false
  changed_when: _nodegate_removed.rc == 0 and (_nodegate_removed.stdout | from_json).nodes[0].state != 'absent'

- name: Say why the node was not removed
  ansible.builtin.fail:
    msg: "{{ _nodegate_removed.stderr | default(_nodegate_removed.msg, true) }}"
  when: _nodegate_removed.rc != 0
