# This runs "nodegate maintain" on the host, with the arguments in _nodegate_maintain.
- name: Run nodegate maintain
  ansible.builtin.command:
    argv: >-
      {{ ['nodegate', 'maintain'] + _nodegate_maintain + ['-o', 'json', '--timeout', nodegate_wait_timeout]
         + (['--dry-run'] if ansible_check_mode else [])
         + (['--api-token-file', '/dev/stdin'] if nodegate_api_token else [])
         + (['--cluster', nodegate_cluster] if nodegate_api_token and nodegate_cluster else []) }}
    stdin: "{{ nodegate_api_token }}"
  register: _nodegate_maintained
  check_mode: false
  no_log: true
  failed_when: false
  changed_when: _nodegate_maintained.rc == 0 and (_nodegate_maintained.stdout | from_json).changed

- name: Say why nodegate maintain failed
  ansible.builtin.fail:
    msg: "{{ (_nodegate_maintained.stdout | default('{}', true) | from_json).error | default(_nodegate_maintained.msg) }}"
  when: _nodegate_maintained.rc != 0
