#!/bin/sh
# Removes a VM's node from its cluster. Run it from a destroy provisioner of the VM's own resource, since nothing else in
# Terraform runs only for the VM that is going.
# CONFIG is a nodegate config with server, cluster and apiTokenFile. NODE is the node's name, and MARK is the VM's mark.
set -eu

if [ "${SKIP_NODE_REMOVAL-}" = 1 ]; then
  echo "SKIP_NODE_REMOVAL is 1, so the node ${NODE-} stays listed in its cluster."
  exit 0
fi
: "${CONFIG:?must name a nodegate config}" "${NODE:?must name a node}" "${MARK?must be the mark of the VM, or empty if it has none}"

# Only a node with this VM's mark is removed, because another VM may have the same name. A VM that has no mark matches
# only a node that has none. A node that is not listed is no error, since the VM may never have joined.
set -- --yes --ok-if-gone --config "$CONFIG" --only-if-label "nodegate.io/vm=$MARK"

# The waiver lists nodes by name, so that it does not cover every VM that the run happens to destroy.
case ",${ABANDON_VOLUMES_OF-}," in
*",$NODE,"*) set -- "$@" --abandon-volumes ;;
esac

# Terraform destroys several VMs at once. flock drains one node at a time, so that pods do not move to a node that is
# being drained too. It locks an open descriptor, because given a name it would create a config that is missing.
exec 9<"$CONFIG"
flock 9
nodegate remove "$@" -- "$NODE" || {
  code=$?
  echo "The VM of $NODE is kept. In Terraform's environment, ABANDON_VOLUMES_OF=$NODE stands for --abandon-volumes," \
    "and SKIP_NODE_REMOVAL=1 destroys VMs without removing their nodes." >&2
  exit $code
}
