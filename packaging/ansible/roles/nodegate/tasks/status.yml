# The output is {} on a host that has no nodegate.
- name: Read the status of the join
  ansible.builtin.shell: if command -v nodegate >/dev/null; then nodegate status -o json; else echo '{}'; fi
  register: _nodegate_asked
  check_mode: false
  changed_when: false
  ignore_unreachable: "{{ nodegate_state == 'absent' }}"

- name: Keep the status
  ansible.builtin.set_fact:
    _nodegate_status: "{{ _nodegate_asked.stdout | default('{}') | from_json }}"
