# ansible-playbook -i inventory join.yml -e @secrets.yml
# It needs nodegate_package and nodegate_command, and nodegate_roles for each host. The role's defaults list the rest.
- name: Join a Rancher cluster
  hosts: all
  become: true
  # The role needs no facts, and gathering them would stop it from removing a host that is dead.
  gather_facts: false
  roles: [nodegate]
