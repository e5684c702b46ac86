# ansible-playbook -i inventory join.yml -e @secrets.yml
# Needs nodegate_package (a local deb or rpm) and nodegate_command, and nodegate_roles for each host.
- name: Join a Rancher cluster
  hosts: all
  become: true
  tasks:
    - name: Copy the package
      ansible.builtin.copy:
        src: "{{ nodegate_package }}"
        dest: "/var/cache/{{ nodegate_package | basename }}"
        mode: "0644"
      register: package_file

    - name: Install it
      ansible.builtin.command:
        argv: "{{ (['dpkg', '-i'] if nodegate_package.endswith('.deb') else ['rpm', '-U', '--replacepkgs']) + [package_file.dest] }}"
      when: package_file.changed

    - name: Write the config
      ansible.builtin.copy:
        # JSON is YAML, and quotes the command correctly whatever is in it.
        content: "{{ {'joinCommand': nodegate_command, 'roles': nodegate_roles} | to_json }}"
        dest: /etc/nodegate/config.yaml
        mode: "0600"
      no_log: true

    # Every host starts before any is waited for. A new cluster does nothing until it has all three roles.
    - name: Start the join
      ansible.builtin.systemd:
        name: nodegate
        enabled: true
        state: started

    - name: Wait for it
      ansible.builtin.command: nodegate wait
      changed_when: false
