#cloud-config
write_files:
  # The command goes in a file of its own, as literal text, so that nothing in it needs escaping.
  - path: /etc/nodegate/join-command
    permissions: "0600"
    content: |
      <paste the join command here>
  - path: /etc/nodegate/config.yaml
    permissions: "0600"
    content: |
      joinCommandFile: join-command
      roles: [worker]

runcmd:
  # The unit is ready at once, so this does not hold up the boot. Add [nodegate, wait] to make cloud-init wait.
  - [systemctl, enable, --now, nodegate.service]
