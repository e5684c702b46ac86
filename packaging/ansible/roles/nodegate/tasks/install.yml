- name: Check the package's name and checksum
  ansible.builtin.assert:
    that:
      - _nodegate_package_name is search('[.](deb|rpm)$')
      - not _nodegate_is_url or nodegate_package_sha256 | length == 64
    fail_msg: nodegate_package must be a deb or an rpm, and a URL needs its SHA-256 in nodegate_package_sha256.
    quiet: true

- name: Copy the package
  ansible.builtin.copy:
    src: "{{ nodegate_package }}"
    dest: "{{ _nodegate_package_file }}"
    mode: "0644"
  when: not _nodegate_is_url

- name: Download the package
  ansible.builtin.get_url:
    url: "{{ nodegate_package }}"
    checksum: sha256:{{ nodegate_package_sha256 }}
    dest: "{{ _nodegate_package_file }}"
    mode: "0644"
  environment: "{{ nodegate_config.env | default({}) | dict2items | selectattr('key', 'match', '(?i)(https?|no)_proxy$') | items2dict }}"
  register: _nodegate_download
  # The proxy's address may hold a password, which Ansible would print with the task's environment.
  no_log: true
  ignore_errors: true
  when: _nodegate_is_url

- name: Say why the download failed
  ansible.builtin.fail:
    msg: "{{ _nodegate_download.msg | replace(nodegate_package, _nodegate_package_name) }}"
  when: _nodegate_download is failed

# The package manager is asked, and not whether the file has changed, because an earlier run may have failed after the copy.
- name: Ask whether that version is installed
  ansible.builtin.command:
    argv: [sh, -ec, "{{ ask_dpkg if _nodegate_is_deb else ask_rpm }}", sh, "{{ _nodegate_package_file }}"]
  vars:
    ask_dpkg: test "$(dpkg-query -W -f '${db:Status-Status} ${Version}' nodegate)" = "installed $(dpkg-deb -f "$1" Version)"
    ask_rpm: wanted=$(rpm -qp "$1"); rpm -q "$wanted"
  register: _nodegate_installed
  check_mode: false
  failed_when: false
  # Under --check the next task is skipped, so this one reports the change.
  changed_when: ansible_check_mode and _nodegate_installed.rc != 0

- name: Install the package
  ansible.builtin.command:
    argv: "{{ (['dpkg', '-i'] if _nodegate_is_deb else ['rpm', '-U', '--replacepkgs', '--oldpackage']) + [_nodegate_package_file] }}"
  environment: {LC_ALL: C}
  register: _nodegate_install
  until: _nodegate_install.rc == 0 or _nodegate_install.stderr is not search(' lock')
  retries: "{{ nodegate_package_lock_seconds | int // 3 + 1 }}"
  delay: 3
  changed_when: true
  when: _nodegate_installed.rc != 0 and not ansible_check_mode
