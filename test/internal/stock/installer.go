package stock

// RegisteringInstaller stands in for Rancher's script where a test compares two ways of running it. It follows
// rancher/system-agent v0.3.12, install.sh: flags override variables, labels and taints add up, the directories and files
// get the real script's modes, and curl sends the registration. It saves the variables that it ends up with in the file
// installer-environment.
const RegisteringInstaller = `set -e
append() { if [ -n "$1" ]; then echo "$1,$2"; else echo "$2"; fi; }
set -a
: "${CATTLE_ROLE_ETCD:=false}" "${CATTLE_ROLE_CONTROLPLANE:=false}" "${CATTLE_ROLE_WORKER:=false}"
CATTLE_SERVER=$CATTLE_SERVER CATTLE_CA_CHECKSUM=$CATTLE_CA_CHECKSUM
while [ $# != 0 ]; do
	flag=$1
	shift
	case $flag in
	-a | --all-roles) CATTLE_ROLE_ETCD=true CATTLE_ROLE_CONTROLPLANE=true CATTLE_ROLE_WORKER=true; continue ;;
	-e | --etcd) CATTLE_ROLE_ETCD=true; continue ;;
	-p | --controlplane) CATTLE_ROLE_CONTROLPLANE=true; continue ;;
	-w | --worker) CATTLE_ROLE_WORKER=true; continue ;;
	-s | --server) CATTLE_SERVER=$1 ;;
	-t | --token) CATTLE_TOKEN=$1 ;;
	-c | --ca-checksum) CATTLE_CA_CHECKSUM=$1 ;;
	-n | --node-name) CATTLE_NODE_NAME=$1 ;;
	--address) CATTLE_ADDRESS=$1 ;;
	-i | --internal-address) CATTLE_INTERNAL_ADDRESS=$1 ;;
	-l | --label) CATTLE_LABELS=$(append "$CATTLE_LABELS" "$1") ;;
	--taint | --taints) CATTLE_TAINTS=$(append "$CATTLE_TAINTS" "$1") ;;
	*) echo "[FATAL] no such flag: $flag"; exit 1 ;;
	esac
	shift
done
set +a
unset flag
config=$CATTLE_AGENT_CONFIG_DIR var=$CATTLE_AGENT_VAR_DIR
mkdir -p "$config" "$var/interlock"
chmod 700 "$config" "$var" "$var/interlock"
env >"$var/installer-environment"
curl -sfk "$CATTLE_SERVER/cacerts" -o "$var/ca.pem"

umask 177
[ -s "$config/cattle-id" ] || od -An -N32 -tx1 /dev/urandom | tr -d ' \n' | cut -c2- >"$config/cattle-id"
curl -sf --cacert "$var/ca.pem" "$CATTLE_SERVER/v3/connect/agent" -o "$var/rancher2_connection_info.json" \
	-H "Authorization: Bearer $CATTLE_TOKEN" -H "X-Cattle-Id: $(cat "$config/cattle-id")" -H "X-Cattle-Node-Name: $CATTLE_NODE_NAME" \
	-H "X-Cattle-Role-Etcd: $CATTLE_ROLE_ETCD" -H "X-Cattle-Role-Control-Plane: $CATTLE_ROLE_CONTROLPLANE" -H "X-Cattle-Role-Worker: $CATTLE_ROLE_WORKER" \
	-H "X-Cattle-Address: $CATTLE_ADDRESS" -H "X-Cattle-Internal-Address: $CATTLE_INTERNAL_ADDRESS" \
	-H "X-Cattle-Labels: $CATTLE_LABELS" -H "X-Cattle-Taints: $CATTLE_TAINTS"
echo "connectionInfoFile: ${var#"${config%/etc/rancher/agent}"}/rancher2_connection_info.json" >"$config/config.yaml"
`

// InstallerWithUnit is Installer, and also leaves the agent's unit, as Rancher's script does. Without that unit, a host in a
// folder has only files, and nodegate takes a member for leftovers. The script stops if the host has no folder, and it names
// no path of the running system, which nodegate would refuse under --root.
const InstallerWithUnit = Installer + `
cd "${root:?}/etc"
units=systemd/system
mkdir -p "$units/multi-user.target.wants"
printf '[Service]\nExecStart=/usr/local/bin/rancher-system-agent sentinel\n' >"$units/rancher-system-agent.service"
ln -sf ../rancher-system-agent.service "$units/multi-user.target.wants/"
`
