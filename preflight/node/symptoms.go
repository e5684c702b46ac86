package node

import (
	"regexp"
	"slices"
	"strings"

	"github.com/nodegate/nodegate/internal/fault"
)

// Symptom is a known message of Rancher's agents, of RKE2 or K3s, or of Kubernetes.
type Symptom struct {
	Reason        fault.Reason
	Cause, Remedy string
	// Final means that the program will fail in this way until someone changes the host or the cluster.
	Final bool
	// Follows means that the message only shows that something else is not up.
	Follows bool
	// Scope says where in a log the message counts.
	Scope Scope

	pattern *regexp.Regexp
}

// Scope says where a message is a sign of its cause.
type Scope int

const (
	// AsLastError is for a message that a healthy node may log too, for instance about someone's pod.
	AsLastError Scope = iota
	// Anywhere is for a message that counts wherever it stands in a recent log.
	Anywhere
	// BeforeKubelet is like Anywhere, for a message that a node may log on its way up. It counts only while there is no kubelet.
	BeforeKubelet
)

const rejoin = "Delete the node in Rancher, then run: nodegate clean --force && nodegate join --rejoin"

// ReinstallAgent is the remedy for an agent that needs new credentials or a new server, which only a registration gives it.
const ReinstallAgent = "Run Rancher's own registration command on this host again, with the same roles. It keeps the host's cattle-id, and so its Machine."

// Cause is something that was seen to be wrong with a node.
type Cause struct {
	Reason       fault.Reason
	Seen, Remedy string
	// Follows means that this is likely to be only a consequence of another cause.
	Follows bool
}

// These symptoms are also recognised outside a program's log.
var (
	AddressChanged = Symptom{
		Reason: "address-changed", Cause: "the host no longer has the address that it joined with", Final: true, Scope: Anywhere,
		Remedy:  "Give it that address back, and make it static. If that cannot be done: " + rejoin,
		pattern: regexp.MustCompile(`failed to find interface with specified node ip`),
	}
	NodePassword = Symptom{
		Reason: "node-password", Cause: "the cluster remembers another password for this node name", Final: true, Scope: Anywhere,
		Remedy: "If the earlier host of that name is gone, remove its Machine with \"nodegate remove\", and never only its Node. " +
			"Otherwise join under another name.",
		pattern: regexp.MustCompile(`Node password rejected`),
	}
	LearnerSeat = Symptom{
		Reason: "learner-seat", Cause: "etcd takes one joining member at a time, and another has the seat", Scope: Anywhere,
		Remedy: "Wait, since etcd's leader evicts a learner that has stalled. If this lasts, take the node that never came up out with " +
			"\"nodegate remove\". Do not wipe this host.",
		pattern: regexp.MustCompile(`too many learner members`),
	}
	EtcdRefusal = Symptom{
		Reason: "etcd-member-in-the-way", Cause: "etcd takes no new member while one of its members is down", Scope: Anywhere,
		Remedy:  "Bring that member back, or take its node out with \"nodegate remove\". With an API token, \"nodegate doctor\" names it.",
		pattern: regexp.MustCompile(`etcdserver: (unhealthy cluster|Peer URLs already exists|re-configuration failed due to not enough started)`),
	}
)

// Symptoms lists the known messages. Of two that match one line, the first is the more exact.
var Symptoms = []Symptom{
	NodePassword, LearnerSeat, EtcdRefusal, AddressChanged,
	{
		// The host may well have its member's address still, since without node-ip each start takes that of the default route.
		Reason: AddressChanged.Reason, Cause: "this server has started with another address than its etcd member has", Final: true, Scope: Anywhere,
		Remedy: "If the host still has the member's address, as when a new card has taken the default route, set node-ip to it in " +
			"config.yaml.d, below /etc/rancher/rke2 or /etc/rancher/k3s. Otherwise give it that address back. If that cannot be done: " + rejoin,
		pattern: regexp.MustCompile(`not a member of the etcd cluster`),
	},
	{
		// containerd and etcd use the same database library, so this must come before etcd-data-damaged.
		Reason: "saved-state-refused", Cause: "containerd's own database is damaged", Final: true,
		Remedy: "Stop the unit of RKE2 or K3s, move agent/containerd below its data directory aside, and reboot. " +
			"The node then fetches its images again, and makes its pods anew.",
		pattern: regexp.MustCompile(`containerd: .*(invalid (freelist )?page|Page expected to be|failed to get all reachable pages|failed to recover state)`),
	},
	{
		Reason: "etcd-name-taken", Cause: "etcd still has the member of an earlier host of this name", Final: true, Scope: Anywhere,
		Remedy:  "If that host is gone, take its Machine out with \"nodegate remove\", which removes the member too. Otherwise join under another name.",
		pattern: regexp.MustCompile(`duplicate node name`),
	},
	{
		Reason: "etcd-data-damaged", Cause: "this host's etcd data is damaged, or is another cluster's", Final: true,
		Remedy: "If the other members are well, take this node out with \"nodegate remove\", and join it again. " +
			"If it is the only one, restore a snapshot in Rancher.",
		pattern: regexp.MustCompile(`failed to recover v3 backend|recovering backend from snapshot error|failed to get all reachable pages|` +
			`(wal|walpb): crc mismatch|Was the raft log corrupted|cluster ID mismatch`),
	},
	{
		Reason: "etcd-full", Cause: "etcd's database has reached its quota",
		Remedy:  "Compact and defragment it and disarm its alarm with etcdctl, or raise quota-backend-bytes in the cluster's etcd-arg.",
		pattern: regexp.MustCompile(`database space exceeded|ALARM NOSPACE`),
	},
	{
		Reason: "saved-state-refused", Cause: "the program refuses a file that it saved itself", Final: true,
		Remedy:  "Move the file that it names aside. The program makes it again at its next start.",
		pattern: regexp.MustCompile(`newer than datastore|could not restore state from checkpoint|checkpoint is corrupted`),
	},
	{
		Reason: "cluster-token-differs", Cause: "the token of RKE2 or K3s is not that of the server which it has reached",
		Remedy:  "Take any token or server of this host's own out of /etc/rancher and the unit's variables, so that Rancher's plan counts.",
		pattern: regexp.MustCompile(`token CA hash does not match|configuration from server: not authorized`),
	},
	{
		Reason: "containerd-config-refused", Cause: "containerd refuses its configuration", Final: true,
		Remedy:  "Correct or remove the template in agent/etc/containerd, below the data directory, and check the cluster's registry settings.",
		pattern: regexp.MustCompile(`invalid plugin config|failed to load TOML`),
	},
	{
		Reason: "agent-file-unusable", Cause: "Rancher's agent cannot use its saved settings", Remedy: ReinstallAgent, Final: true,
		pattern: regexp.MustCompile(`unable to parse (connection info|config) file|connection info file not found|CA Data in provided kubeconfig was empty`),
	},
	{
		Reason: "dropped-from-provisioning", Cause: "Rancher provisioned the cluster without this host, which had no tunnel at the time",
		Remedy: "Rancher tries again within 10 minutes if the agent is connected. If it does not: " + rejoin,
		Scope:  BeforeKubelet, pattern: regexp.MustCompile(`No such container: kubelet`),
	},
	{
		Reason: "registration-conflict", Cause: "the stock agent lost the registration race",
		Remedy: "It tries again by itself. Join further hosts with nodegate.",
		Scope:  BeforeKubelet, pattern: regexp.MustCompile(`the object has been modified`),
	},
	{
		Reason: "token-refused", Cause: "the server does not know the agent's token or cluster",
		Remedy: "Run nodegate join with the cluster's current command.",
		Scope:  Anywhere, pattern: regexp.MustCompile(`Response body: cluster not found|machine not found by request`),
	},
	{
		Reason: "stale-certificates", Cause: "certificates or data of an earlier cluster are still on this host", Remedy: rejoin, Final: true,
		Scope: Anywhere, pattern: regexp.MustCompile(`unknown authority.*kube-ca|bootstrap data already found and encrypted with different token`),
	},
	{
		Reason: "removed-member", Cause: "this host's etcd member was removed, and its data is still here", Remedy: rejoin, Final: true,
		Scope: Anywhere, pattern: regexp.MustCompile(`member has been permanently removed`),
	},
	{
		Reason: "hardening-unmet", Cause: "the host lacks what the CIS profile or protect-kernel-defaults requires", Final: true,
		Remedy: "Create what it names: the user with \"useradd -r -s /sbin/nologin -M -U etcd\", and each kernel parameter in /etc/sysctl.d, " +
			"followed by \"sysctl --system\".",
		pattern: regexp.MustCompile(`missing required:? (user|group)|invalid kernel (parameter value|flag)`),
	},
	{
		Reason: "swap-refused", Cause: "the kubelet does not start while swap is on", Final: true,
		Remedy:  "Run \"swapoff -a\" and take swap out of /etc/fstab, or give the kubelet fail-swap-on=false.",
		pattern: regexp.MustCompile(`(?i)running with swap on is not supported`),
	},
	{
		Reason: "cgroups-unusable", Cause: "the host's cgroups are not what this Kubernetes needs", Final: true,
		Remedy: "Run \"nodegate check\", which names the kernel arguments to set, and reboot.",
		pattern: regexp.MustCompile(`failed to find \w+ cgroup|mountpoint for \w+ not found|Cgroup subsystem not mounted|` +
			`not run on a host using cgroup v1`),
	},
	{
		Reason: "argument-refused", Cause: "the program was given an argument or a label that it does not accept", Final: true,
		Remedy:  "Correct it in the cluster's configuration in Rancher, or in this host's own files below /etc/rancher.",
		pattern: regexp.MustCompile(`flag provided but not defined|unknown flag|failed to (parse|validate) kubelet (flag|configuration)`),
	},
	{
		Reason: "server-config-differs", Cause: "this server's settings differ from those of the cluster's other servers", Final: true,
		Remedy:  "Take the setting that it names out of this host's own files below /etc/rancher.",
		pattern: regexp.MustCompile(`critical configuration (value )?mismatch`),
	},
	{
		Reason: "snapshotter-unusable", Cause: "containerd cannot use overlayfs on the data directory", Final: true,
		Remedy:  "Put the data directory on ext4, or on XFS with ftype=1.",
		pattern: regexp.MustCompile(`snapshotter cannot be enabled`),
	},
	{
		Reason: "node-port-taken", Cause: "another program holds a port that the node needs",
		Remedy:  "Find the holder with \"ss -ltnp\", and stop or move it.",
		pattern: regexp.MustCompile(`address already in use`),
	},
	{
		Reason: "inotify-exhausted", Cause: "the host has run out of inotify instances or watches",
		Remedy:  "Raise fs.inotify.max_user_instances and fs.inotify.max_user_watches.",
		pattern: regexp.MustCompile(`inotify.*(too many open files|no space left on device)`),
	},
	{
		Reason: "node-disk-full", Cause: "a disk of the node is full",
		Remedy:  "Free some space on the disk that it names.",
		pattern: regexp.MustCompile(`(?i)no space left on device`),
	},
	{
		Reason: "node-clock-or-certificate", Cause: "a certificate is not valid at this host's time",
		Follows: true, Remedy: "Check the clock on this host and on the servers. If it is right, rotate the cluster's certificates in Rancher.",
		pattern: regexp.MustCompile(`certificate has expired or is not yet valid`),
	},
	{
		Reason: "node-image-unavailable", Cause: "the node cannot get an image that it needs",
		Remedy:  "Check the cluster's registry settings and proxy variables, or stage the image with \"nodegate pull\".",
		pattern: regexp.MustCompile(`(?i)failed to (get|pull) (runtime |sandbox )?image|MANIFEST_UNKNOWN`),
	},
	{
		Reason: "supervisor-silent", Cause: "RKE2 or K3s gets no answer from the server that it is to join", Follows: true,
		Remedy:  "Check that the server is up, and that this host can reach it on TCP port 9345 for RKE2 or 6443 for K3s.",
		pattern: regexp.MustCompile(`failed to get CA certs`),
	},
}

// In reports whether a line or a text has the symptom's message.
func (s Symptom) In(text string) bool { return s.pattern.MatchString(text) }

// LastIn returns the last line of a log that has the symptom's message and is about this host, or "".
func (s Symptom) LastIn(log string) (last string) {
	for line := range strings.SplitSeq(log, "\n") {
		if s.In(line) && !noiseLine.MatchString(line) {
			last = line
		}
	}
	return last
}

// Recognize returns the symptom that a program's error shows, if it is a known one.
func Recognize(message string) (s Symptom, known bool) {
	if i := slices.IndexFunc(Symptoms, func(s Symptom) bool { return s.In(message) }); i >= 0 {
		return Symptoms[i], true
	}
	return Symptom{}, false
}

func isKnown(message string) bool {
	_, known := Recognize(message)
	return known
}
