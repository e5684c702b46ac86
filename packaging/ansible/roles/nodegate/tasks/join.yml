- name: Look at the host
  ansible.builtin.import_tasks: status.yml

- name: Check that the host has nodegate
  ansible.builtin.assert:
    that: _nodegate_status | length > 0 or (ansible_check_mode and nodegate_package | length > 0)
    fail_msg: nodegate is not installed on this host. Set nodegate_package to its deb or rpm.
    quiet: true

- name: Make the config's folder
  ansible.builtin.file:
    path: /etc/nodegate
    state: directory
    mode: "0700"

- name: Write the config and its files
  ansible.builtin.copy:
    # JSON is YAML, and it quotes every value correctly whatever is in it.
    content: "{{ (_nodegate_settings | to_nice_json(ensure_ascii=False) if item == 'config.yaml' else nodegate_files[item]) | string }}"
    dest: /etc/nodegate/{{ item }}
    mode: "0600"
  loop: "{{ nodegate_files | list + ['config.yaml'] }}"
  register: _nodegate_written
  no_log: true
  diff: false

# systemd reads its units before it mounts a /usr/local of its own, and would not start them at boot from there.
- name: Copy the units of a nodegate that is installed in /usr/local
  ansible.builtin.shell:
    cmd: cp -n /usr/local/lib/systemd/system/nodegate*.service /etc/systemd/system/ && systemctl daemon-reload
    removes: /usr/local/lib/systemd/system/nodegate.service
    creates: /etc/systemd/system/nodegate.service
  when: nodegate_package | length == 0

- name: Enable the join at boot
  ansible.builtin.systemd:
    name: nodegate
    enabled: true
  when: _nodegate_status | length > 0

# A join that is under way is interrupted only for a new config. On a member the run confirms the node and changes nothing.
- name: Start the join
  ansible.builtin.command: systemctl restart nodegate
  register: _nodegate_start
  changed_when: _nodegate_written is changed or _nodegate_status.phase != 'joined'
  # The unit fails to start if the config is wrong, and "nodegate wait" then says what is wrong with it.
  failed_when: false
  when: _nodegate_written is changed or not _nodegate_status.running | default(false)

# Every host has started before any is waited for, because a new cluster does nothing until it has all three roles.
- name: Wait for the join
  ansible.builtin.command:
    argv: [nodegate, wait, --first-attempt, -o, json, --timeout, "{{ '2s' if start_failed else nodegate_wait_timeout }}"]
  vars:
    start_failed: "{{ _nodegate_start.rc | default(0) != 0 }}"
  register: _nodegate_waited
  changed_when: false
  failed_when: false
  when: not ansible_check_mode and (nodegate_wait | bool or start_failed)

- name: Say why the join failed
  ansible.builtin.fail:
    msg:
      reason: "{{ status.reason | default('timed-out', true) }}"
      error: "{{ status.lastError | default(_nodegate_start.stderr | default(''), true) | default(_nodegate_waited.stderr, true) }}"
      remedy: "{{ status.remedy | default('See: journalctl -u nodegate', true) }}"
  vars:
    status: "{{ _nodegate_waited.stdout | default('{}', true) | from_json }}"
  when: _nodegate_waited.rc | default(0) != 0 or _nodegate_start.rc | default(0) != 0

- name: Keep checking the node's health
  ansible.builtin.systemd:
    name: nodegate-health
    enabled: true
    state: "{{ 'restarted' if _nodegate_written is changed or _nodegate_install is changed else 'started' }}"
  when: nodegate_health | bool and _nodegate_status | length > 0
