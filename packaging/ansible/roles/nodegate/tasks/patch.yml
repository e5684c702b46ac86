# Ansible ends a task on every host of a batch before it starts the next. So a host that waits in "begin" for another of its
# batch would wait until its timeout.
- name: Check that the play is a rolling one
  ansible.builtin.assert:
    that: ansible_play_batch | length <= nodegate_patch_at_once | int
    fail_msg: Give the play "serial", as patch.yml does. For several workers at once, also set nodegate_patch_at_once.
    quiet: true

- name: Begin the maintenance
  ansible.builtin.import_tasks: maintain.yml
  vars:
    _nodegate_maintain: >-
      {{ ['begin'] + (['--accept-downtime'] if nodegate_accept_downtime | bool else [])
         + (['--evict-unmanaged'] if nodegate_evict_unmanaged | bool else []) }}

# If a later task fails, the node stays in maintenance, and so keeps other servers from going down. They would wait for it
# in a second run too, so first run the play with --limit for this host.
- name: Patch the host
  ansible.builtin.shell: "{{ nodegate_patch_command }}"
  when: nodegate_patch_command | length > 0

- name: Reboot the host
  ansible.builtin.reboot:
    reboot_timeout: "{{ nodegate_reboot_seconds }}"
  when: nodegate_reboot | bool

- name: End the maintenance
  ansible.builtin.import_tasks: maintain.yml
  vars:
    _nodegate_maintain: [end]
  when: not ansible_check_mode
