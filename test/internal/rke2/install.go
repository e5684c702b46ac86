package rke2

import (
	"context"
	"io"
	"os"
	"os/exec"

	"github.com/nodegate/nodegate/test/internal/stock"
)

// installScript installs the program and its unit where RKE2's tarball puts them. Like RKE2's installer image, it starts
// the unit only if the plan's RESTART_STAMP has changed, and does not wait for it. Stopping the unit leaves the pods running.
const installScript = `
[ "${INSTALL_RKE2_EXEC:-server}" = agent ] || { echo "the stand-in for RKE2 runs only on workers"; exit 1; }
install -D -m 755 "$1" /usr/local/bin/rke2
mkdir -p /usr/local/lib/systemd/system
cat >/usr/local/lib/systemd/system/rke2-agent.service <<UNIT
[Unit]
Description=Stand-in for RKE2 (agent)
[Service]
ExecStart=/usr/local/bin/rke2 agent
KillMode=process
Delegate=yes
Restart=always
RestartSec=5s
[Install]
WantedBy=multi-user.target
UNIT
systemctl daemon-reload
systemctl enable rke2-agent
stamp=${RKE2_DATA_DIR:-/var/lib/rancher/rke2}/system-agent-installer/rke2_restart_stamp
if [ ! -e "$stamp" ] || [ "$(cat "$stamp")" != "$RESTART_STAMP" ]; then
	systemctl --no-block restart rke2-agent
fi
mkdir -p "${stamp%/*}"
echo "$RESTART_STAMP" >"$stamp"
`

// Install carries out a plan's install instruction. It is the Install of a stock.Agent.
func Install(ctx context.Context, instruction stock.Instruction, output io.Writer) error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	cmd := exec.CommandContext(ctx, "sh", "-ec", installScript, "sh", self)
	cmd.Env, cmd.Stdout, cmd.Stderr = append(os.Environ(), instruction.Env...), output, output
	return cmd.Run()
}
