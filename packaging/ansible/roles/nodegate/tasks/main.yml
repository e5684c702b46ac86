- name: Check the state that is asked for
  ansible.builtin.assert:
    that: nodegate_state in ['present', 'checked', 'absent', 'patched']
    fail_msg: nodegate_state must be present, checked, absent or patched.
    quiet: true

- name: Install nodegate
  ansible.builtin.import_tasks: install.yml
  when: nodegate_state in ['present', 'checked'] and nodegate_package | length > 0

- name: Run the checks alone
  ansible.builtin.import_tasks: check.yml
  when: nodegate_state == 'checked'

- name: Join the cluster
  ansible.builtin.import_tasks: join.yml
  when: nodegate_state == 'present'

- name: Remove the node
  ansible.builtin.import_tasks: remove.yml
  when: nodegate_state == 'absent'

- name: Patch the node
  ansible.builtin.import_tasks: patch.yml
  when: nodegate_state == 'patched'
