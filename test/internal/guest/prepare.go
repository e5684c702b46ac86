package guest

import "errors"

// prepareUnit makes a container fit for a kubelet, early in each boot. The kubelet insists on six sysctls that belong to
// the whole machine. So each is covered with a plain file that holds the value it wants. Of /proc/sys only net is writable,
// and that shows the guest's own network namespace.
const (
	prepareUnit = `[Unit]
DefaultDependencies=no
Before=sysinit.target
[Service]
Type=oneshot
ExecStart=/bin/sh -e /usr/local/lib/prepare-node.sh
`
	prepareScript = `mount --bind /proc/sys/net /proc/sys/net
mount -o remount,bind,rw /proc/sys/net
for hierarchy in $(findmnt -n -l -t cgroup -o TARGET); do mount -o remount,bind,rw "$hierarchy"; done
mount --make-rprivate /proc
mkdir /run/sysctls
for pair in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
	kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
	name=${pair%=*}
	echo "${pair#*=}" >"/run/sysctls/${name##*/}"
	[ ! -e "/proc/sys/$name" ] || mount --bind "/run/sysctls/${name##*/}" "/proc/sys/$name"
done
mount --make-rshared /
`
)

// prepare makes a new clone ready for its first boot.
func (g *Guest) prepare() error {
	return errors.Join(
		// The image has neither locales nor ssh for cloud-init to set up.
		g.Write("/etc/cloud/cloud.cfg.d/99-minimal.cfg", "locale: false\nssh_genkeytypes: []\n"),
		g.Write("/usr/local/lib/prepare-node.sh", prepareScript),
		g.Write("/etc/systemd/system/prepare-node.service", prepareUnit),
		g.Write("/etc/systemd/system/sysinit.target.d/prepare-node.conf", "[Unit]\nWants=prepare-node.service\n"),
	)
}
