# ansible-playbook -i inventory patch.yml -e @secrets.yml -e '{"nodegate_patch_command": "apt-get update && apt-get -y upgrade"}'
# It needs nodegate_api_token for etcd and control-plane nodes. The role's defaults list the rest.
- name: Patch the nodes of a Rancher cluster, one after another
  hosts: all
  become: true
  gather_facts: false
  serial: "{{ nodegate_patch_at_once | default(1) }}"
  # A patch that has broken one node must not reach the next.
  any_errors_fatal: true
  roles:
    - role: nodegate
      nodegate_state: patched
