- name: Look at the host
  ansible.builtin.import_tasks: status.yml

# The name is never guessed from the inventory, because a wrong guess would remove another host's node.
- name: Check that the node can be named and removed
  ansible.builtin.assert:
    that:
      - nodegate_api_token | length > 0
      - _nodegate_answers or _nodegate_settings.nodeName | default('{') is not search('{|^(short|fqdn)$')
    fail_msg: >-
      Removing a node needs nodegate_api_token. If the host does not answer or has no nodegate, it also needs
      the node's exact name in nodegate_node_name.
    quiet: true

# A host that nodegate did not join may still be a node. This fails for such a host, where the role would otherwise report success.
- name: Check that a host which has no join is no node
  ansible.builtin.command: nodegate clean --dry-run
  check_mode: false
  changed_when: false
  when: _nodegate_answers and not _nodegate_node

- name: Look for the host's own config
  ansible.builtin.stat:
    path: /etc/nodegate/config.yaml
    get_checksum: false
  register: _nodegate_own_config
  when: _nodegate_answers

- name: Remove the node, and clean its host
  when: _nodegate_node | length > 0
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
    - name: Remove the nodes of hosts that do not answer
      ansible.builtin.import_tasks: remove_node.yml
      when: not _nodegate_answers

    - name: Remove the nodes of the other hosts
      ansible.builtin.import_tasks: remove_node.yml
      when: _nodegate_answers

    - name: Say what is left on a host that does not answer
      ansible.builtin.debug:
        msg: This host was not cleaned. If it is alive, it still has its config and its token, so run the role on it again.
      when: not _nodegate_answers

    # If this run has deleted the host's own node, that is proof that it is gone, as it is for "nodegate leave". In any other
    # case nodegate must find the proof itself, because a Rancher that is being restored does not list live nodes either.
    - name: Clean the host
      ansible.builtin.shell:
        cmd: systemctl stop nodegate-health nodegate && nodegate clean --yes {{ (_nodegate_api_flags + (['--force'] if _nodegate_removed is changed else [])) | map('quote') | join(' ') }}
        stdin: "{{ nodegate_api_token }}"
      register: _nodegate_cleaned
      no_log: true
      failed_when: false
      changed_when: true
      when: _nodegate_answers and nodegate_clean | bool

    - name: Say why the host was not cleaned
      ansible.builtin.fail:
        msg: "{{ _nodegate_cleaned.stderr }}"
      when: _nodegate_cleaned.rc | default(0) != 0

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
