# The checks run on a copy of the host's settings, so that a member's stay as they are, and no boot starts a join.
- name: Note whether to report, before the next tasks leave check mode
  ansible.builtin.set_fact:
    _nodegate_reports: "{{ nodegate_check_report | bool and not ansible_check_mode }}"

- name: Rehearse the join
  check_mode: false
  block:
    - name: Make a folder for the rehearsal's settings
      ansible.builtin.tempfile:
        state: directory
        prefix: nodegate.
      register: _nodegate_trial
      changed_when: false

    # A join would also read config.d, and the files that it names.
    - name: Copy the settings that the host has
      ansible.builtin.command:
        argv: [cp, -RL, /etc/nodegate/., "{{ _nodegate_trial.path }}/settings"]
        removes: /etc/nodegate
      changed_when: false

    - name: Keep the copy private
      ansible.builtin.file:
        path: "{{ _nodegate_trial.path }}/settings"
        state: directory
        mode: "0700"
      changed_when: false

    - name: Write the rehearsal's config and its files
      ansible.builtin.copy:
        content: "{{ (_nodegate_settings | to_nice_json(ensure_ascii=False) if item == 'config.yaml' else nodegate_files[item]) | string }}"
        dest: "{{ _nodegate_trial.path }}/settings/{{ item }}"
        mode: "0600"
      loop: "{{ nodegate_files | list + ['config.yaml'] }}"
      changed_when: false
      no_log: true
      diff: false

    - name: Run the checks
      ansible.builtin.command:
        argv: >-
          {{ ['nodegate', 'check', '-o', 'json', '--config', _nodegate_trial.path ~ '/settings/config.yaml']
             + (['--report'] if _nodegate_reports | bool else []) }}
      register: _nodegate_checked
      changed_when: false
      failed_when: false

  always:
    - name: Delete the rehearsal's settings
      ansible.builtin.file:
        path: "{{ _nodegate_trial.path }}"
        state: absent
      changed_when: false
      when: _nodegate_trial.path is defined

- name: Keep the result of the checks
  ansible.builtin.set_fact:
    nodegate_check: "{{ _nodegate_checked.stdout | default('{}', true) | from_json }}"

- name: Say why the host would not join
  ansible.builtin.fail:
    msg:
      failed_checks: "{{ nodegate_check.checks | default([]) | selectattr('status', 'eq', 'fail') | list }}"
      error: "{{ nodegate_check.error | default(_nodegate_checked.stderr | default(''), true) | default(_nodegate_checked.msg | default(''), true) }}"
  when: _nodegate_checked.rc | default(1) != 0
