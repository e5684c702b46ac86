- name: Look at the host
  ansible.builtin.import_tasks: status.yml

# The name is never guessed from the inventory, because a wrong guess would remove another host's node.
- name: Check that the node can be named and removed
  ansible.builtin.assert:
    that:
      - nodegate_api_token | length > 0
      - _nodegate_answers or _nodegate_exact_name | length > 0
    fail_msg: >-
      Removing a node needs nodegate_api_token. If the host does not answer or has no nodegate, it also needs
      the node's exact name in nodegate_node_name.
    quiet: true

# The inventory may be out of date, and the address of the host that was meant may now be another node's.
- name: Check that the host is the node that was named
  ansible.builtin.assert:
    that: _nodegate_status.nodeName | lower == _nodegate_exact_name | lower
    fail_msg: This host is the node {{ _nodegate_status.nodeName }}, and the role was given the name {{ _nodegate_exact_name }}.
    quiet: true
  when: _nodegate_status.nodeName is defined and _nodegate_exact_name | length > 0

# A host that nodegate did not join may still be a node. This fails for such a host, where the role would otherwise report success.
- name: Check that a host which has no join is no node
  ansible.builtin.command: nodegate clean --dry-run
  check_mode: false
  changed_when: false
  when: _nodegate_answers and not _nodegate_has_join

- name: Look for the host's own config
  ansible.builtin.stat:
    path: /etc/nodegate/config.yaml
    get_checksum: false
  register: _nodegate_own_config
  when: _nodegate_answers

- name: Remove the node, and clean its host
  when: _nodegate_has_join or not _nodegate_answers
  block:
    - name: Give the role's config to a machine that lacks the host's own
      when: not _nodegate_own_config.stat.exists | default(false)
      delegate_to: "{{ _nodegate_remover }}"
      become: "{{ _nodegate_remover != 'localhost' }}"
      check_mode: false
      block:
        - name: Make a private folder
          ansible.builtin.tempfile:
            state: directory
            prefix: nodegate.
          register: _nodegate_scratch
          changed_when: false

        - name: Write the config and its files there
          ansible.builtin.copy:
            content: "{{ (_nodegate_settings | to_nice_json(ensure_ascii=False) if item == 'config.yaml' else nodegate_files[item]) | string }}"
            dest: "{{ _nodegate_scratch.path }}/{{ item }}"
            mode: "0600"
          loop: "{{ nodegate_files | list + ['config.yaml'] }}"
          changed_when: false
          no_log: true
          diff: false

    # Dead hosts go first, since the cluster may not be able to spare a live node until they are gone.
    # A failed login does not show that a host is dead, so only the cluster's own word counts.
    - name: Remove the nodes of hosts that do not answer
      ansible.builtin.import_tasks: remove_node.yml
      vars:
        _nodegate_node: "{{ _nodegate_exact_name }}"
        _nodegate_proved: false
        _nodegate_known_gone: "{{ _nodegate_note is exists }}"
      when: not _nodegate_answers

    - name: Say what is left on a host that does not answer
      ansible.builtin.debug:
        msg: This host was not cleaned. If it comes back, it still has its config and its token, so run the role on it again.
      when: not _nodegate_answers

    # The saved status is no proof, because a clone has its original's files and a name can pass to another host.
    # A dry run of "leave" refuses such a host, and otherwise gives the id of the host's own node.
    - name: Have each other host prove which node it is
      ansible.builtin.command:
        argv: "{{ ['nodegate', 'leave', '--dry-run', '-o', 'json'] + _nodegate_api_flags + _nodegate_waivers }}"
        stdin: "{{ nodegate_api_token }}"
      register: _nodegate_rehearsal
      check_mode: false
      no_log: true
      failed_when: false
      changed_when: false
      when: _nodegate_answers

    # A host whose node is not listed goes on, since an earlier run or a person may have removed that node.
    - name: Say why the host may not leave
      ansible.builtin.fail:
        msg: "{{ too_old if _nodegate_rehearsal.rc == 0 else _nodegate_rehearsal.stderr | default(_nodegate_rehearsal.msg, true) }}"
      vars:
        too_old: The nodegate on this host is too old to prove which node it is. Upgrade it by running the role with a new nodegate_package.
      when:
        - _nodegate_answers
        - _nodegate_rehearsal.rc != 0 or 'nodeId' not in _nodegate_rehearsed
        - _nodegate_rehearsed.error.reason | default('') != 'node-not-listed'

    # If the node is gone already, "remove" is given its Machine all the same, to finish a removal that was cut off.
    - name: Remove the nodes of the other hosts
      ansible.builtin.import_tasks: remove_node.yml
      vars:
        _nodegate_node: "{{ _nodegate_own_node or _nodegate_status.machine | default('') }}"
        _nodegate_proved: "{{ _nodegate_own_node | length > 0 }}"
        _nodegate_known_gone: true
      when: _nodegate_answers and _nodegate_node | length > 0

    - name: Note the removal on the controller
      when: _nodegate_exact_name | length > 0 and not ansible_check_mode
      delegate_to: localhost
      become: false
      # Without the note only a later run can fail, so a controller that cannot write it does not stop this one.
      ignore_errors: true
      block:
        - name: Make the folder of notes
          ansible.builtin.file:
            path: "{{ nodegate_removal_notes }}"
            state: directory
          changed_when: false
          diff: false

        - name: Write the note
          ansible.builtin.copy:
            content: "The node {{ _nodegate_exact_name }} of the host {{ inventory_hostname }} was removed.\n"
            dest: "{{ _nodegate_note }}"
            mode: "0644"
          changed_when: false
          diff: false

    # If this run has deleted the host's own node, that is proof that it is gone, as it is for "nodegate leave". In any other
    # case nodegate must find the proof itself, because a Rancher that is being restored does not list live nodes either.
    - name: Clean the host
      ansible.builtin.shell:
        cmd: systemctl stop nodegate-health nodegate && nodegate clean --yes -o json {{ (_nodegate_api_flags + (['--force'] if deleted_own_node | bool else [])) | map('quote') | join(' ') }}
        stdin: "{{ nodegate_api_token }}"
      vars:
        deleted_own_node: "{{ _nodegate_own_node | length > 0 and _nodegate_removed is changed }}"
      register: _nodegate_cleaned
      no_log: true
      failed_when: false
      changed_when: (_nodegate_cleaned.stdout | default('{}', true) | from_json).changed | default(false)
      when: _nodegate_answers and nodegate_clean | bool

    - name: Say why the host was not cleaned
      ansible.builtin.fail:
        msg: "{{ _nodegate_cleaned.stderr }}"
      # A host that lacks only its reboot must first lose its config, or it would join again at that very boot.
      when: _nodegate_cleaned.rc | default(0) != 0 and 'reboot-needed' not in _nodegate_cleaned.stderr

  always:
    - name: Delete the private folder
      ansible.builtin.file:
        path: "{{ _nodegate_scratch.path }}"
        state: absent
      delegate_to: "{{ _nodegate_remover }}"
      become: "{{ _nodegate_remover != 'localhost' }}"
      check_mode: false
      changed_when: false
      diff: false
      when: _nodegate_scratch.path is defined

- name: Stop the host from joining again
  ansible.builtin.systemd:
    name: "{{ item }}"
    enabled: false
    state: stopped
  loop: [nodegate-health, nodegate]
  when: _nodegate_answers

- name: Delete the config and its files
  ansible.builtin.file:
    path: /etc/nodegate/{{ item }}
    state: absent
  loop: "{{ nodegate_files | list + ['config.yaml'] }}"
  diff: false
  when: _nodegate_answers

- name: Say that the host needs a reboot
  ansible.builtin.fail:
    msg: "{{ _nodegate_cleaned.stderr }}"
  when: _nodegate_cleaned.rc | default(0) != 0

# The record that the host has left keeps its unit from joining again. With no unit and no config, it would only refuse this role.
- name: Forget the join of a host that is clean
  ansible.builtin.file:
    path: /var/lib/nodegate/{{ item }}
    state: absent
  loop: [state.spare.json, state.json]
  diff: false
  when: _nodegate_cleaned.rc | default(1) == 0
