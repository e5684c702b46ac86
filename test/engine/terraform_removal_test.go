package engine

import (
	"encoding/base64"
	"encoding/json"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/nodegate/nodegate/test/internal/sim"
	"github.com/nodegate/nodegate/test/kit"
)

// plainGroup calls the module with only the variables that removal needs.
const plainGroup = `
variable "names" { default = "web-1 web-2 web-3" }

locals { names = toset(split(" ", var.names)) }

module "workers" {
  source       = "./terraform/nodegate"
  node_names   = local.names
  join_command = "no host boots from this"
  roles        = ["worker"]
  mark_vms     = true
}

output "user_data" {
  value     = { for name, vm in terraform_data.vm : name => vm.input.user_data }
  sensitive = true
}
`

const firstVM = `terraform_data.vm["web-1"]`

// stack is a Terraform config and its cluster. Its VMs do not boot, and Machines with no host stand in for their nodes.
type stack struct {
	*workstation
	cluster *sim.Cluster
}

// newStack returns a stack that has no config yet, and whose cluster has the node db.
func newStack(t *testing.T) stack {
	t.Helper()
	w := newWorkstation(t)
	server, cluster := newRKE2(t)
	cluster.AddMachine("db", "etcd", "controlplane", "worker")
	w.writeRemoveConfig(server)
	return stack{w, cluster}
}

// use replaces the config.
func (s stack) use(config string) {
	s.t.Helper()
	s.write("main.tf", config)
	s.run(0, "tofu", "init")
}

// tofu runs apply or destroy with no question, and then requires that the cluster has these nodes, which are sorted.
func (s stack) tofu(code int, arguments string, nodes ...string) string {
	s.t.Helper()
	words := strings.Fields(arguments)
	verb := slices.IndexFunc(words, func(word string) bool { return word == "apply" || word == "destroy" })
	// Any words before the verb are environment variables.
	out := s.run(code, "env", slices.Concat(words[:verb], []string{"tofu"}, words[verb:], []string{"-auto-approve", "-no-color"})...)
	wantNodes(s.t, s.cluster, nodes...)
	// Terraform wraps the lines of an error.
	return strings.Join(strings.Fields(out), " ")
}

var encodedConfig = regexp.MustCompile(`"content": "(.*)"`)

// join adds the node of each named VM, with the labels that the VM's user-data asks for. A name that starts with
// "db" gets an etcd node, and any other a worker.
func (s stack) join(names ...string) {
	s.t.Helper()
	userData := s.userData()
	for _, name := range names {
		text, err := base64.StdEncoding.DecodeString(encodedConfig.FindStringSubmatch(userData[name])[1])
		kit.Must(s.t, err)
		var config struct{ Labels map[string]string }
		kit.Must(s.t, json.Unmarshal(text, &config))
		var labels []string
		for key, value := range config.Labels {
			labels = append(labels, key+"="+value)
		}
		role := "worker"
		if strings.HasPrefix(name, "db") {
			role = "etcd"
		}
		s.cluster.AddLabelledMachine(name, strings.Join(labels, ","), role)
		kit.Eventually(s.t, name+" to come up", func() bool { return s.cluster.Healthy(name) })
	}
}

// removeByHand does what an operator does for a node that Terraform has left listed.
func (s stack) removeByHand(name string) {
	s.t.Helper()
	s.run(0, nodegate, "remove", name, "--yes", "--config", "our remove.yaml")
}

func (s stack) wantVMs(want ...string) {
	s.t.Helper()
	var names []string
	for _, match := range regexp.MustCompile(`terraform_data\.vm\["(.*)"\]`).FindAllStringSubmatch(s.run(0, "tofu", "state", "list"), -1) {
		names = append(names, match[1])
	}
	if !slices.Equal(names, want) {
		s.t.Fatalf("the VMs are %v, want %v", names, want)
	}
}

// newJoinedStack returns a stack whose three VMs are nodes.
func newJoinedStack(t *testing.T) stack {
	t.Helper()
	s := newStack(t)
	s.use(plainGroup + vmResource(t))
	s.tofu(0, "apply", "db")
	s.join("web-1", "web-2", "web-3")
	return s
}

func TestTerraformRemovesOnlyTheNodeOfTheVMThatGoes(t *testing.T) {
	t.Parallel()
	s := newJoinedStack(t)
	s.tofu(0, "destroy -target="+firstVM, "db", "web-2", "web-3")
	if changes := strings.Join(s.cluster.Stats().Changes, "; "); !strings.Contains(changes, "web-1 drain") || strings.Contains(changes, "web-2") {
		t.Fatalf("only web-1 must be drained and deleted, and the changes were: %s", changes)
	}
	s.tofu(0, "apply", "db", "web-2", "web-3")
	s.join("web-1")

	for _, flags := range []string{"-replace=" + firstVM, "-replace=" + firstVM + " -target=" + firstVM} {
		s.tofu(0, "apply "+flags, "db", "web-2", "web-3")
		s.join("web-1")
		kit.Contains(t, s.tofu(0, "apply", "db", "web-1", "web-2", "web-3"), "0 added, 0 changed, 0 destroyed")
	}

	s.use(strings.NewReplacer(`"workers"`, `"renamed"`, "module.workers", "module.renamed").Replace(plainGroup + vmResource(t)))
	kit.Contains(t, s.tofu(0, "apply", "db", "web-1", "web-2", "web-3"), "0 added, 0 changed, 0 destroyed")

	s.write("terraform.tfvars", `names = "web-1 web-2"`)
	s.tofu(0, "apply", "db", "web-1", "web-2")
	s.tofu(0, "destroy", "db")
	s.wantVMs()
}

// Terraform runs no destroy provisioner for a VM that is tainted, is replaced with create_before_destroy, or has lost its
// block. The old node then stays listed, and no later run may take it for the replacement's, or the other way round.
func TestTerraformNeverRemovesANamesake(t *testing.T) {
	t.Parallel()
	s := newJoinedStack(t)
	all := []string{"db", "web-1", "web-2", "web-3"}

	// The replacement of the tainted VM cannot join, and is destroyed in its turn while another host's node has its name.
	s.run(0, "tofu", "taint", firstVM)
	s.tofu(0, "apply", all...)
	s.tofu(0, "apply -replace="+firstVM, all...)
	s.removeByHand("web-1")
	s.join("web-1")

	s.use(plainGroup + strings.Replace(vmResource(t), "lifecycle {", "lifecycle {\ncreate_before_destroy = true", 1))
	s.tofu(0, "apply -replace="+firstVM, all...)
	s.removeByHand("web-1")
	s.join("web-1")
	s.tofu(0, "apply", all...)

	// A VM that is dropped and not replaced runs its provisioner even with create_before_destroy.
	s.write("terraform.tfvars", `names = "web-1 web-2"`)
	all = all[:3]
	s.tofu(0, "apply", all...)

	s.use(strings.NewReplacer(`"vm"`, `"renamed"`, "terraform_data.vm", "terraform_data.renamed").Replace(plainGroup + vmResource(t)))
	kit.Contains(t, s.tofu(0, "apply", all...), "2 added, 0 changed, 2 destroyed")
	kit.Contains(t, s.tofu(0, "destroy", all...), "2 destroyed")
}

func TestTerraformKeepsAVMWhoseNodeMustStay(t *testing.T) {
	t.Parallel()
	s := newJoinedStack(t)
	addVolume(s.cluster, "web-1")
	addVolume(s.cluster, "web-2")
	kit.Contains(t, s.tofu(1, "ABANDON_VOLUMES_OF=web-10,web-2 SKIP_NODE_REMOVAL=0 destroy", "db", "web-1"), "only-copy-of-volume", "ABANDON_VOLUMES_OF=web-1 ")
	s.wantVMs("web-1")

	s.write("terraform.tfvars", `names = "web-1 db-2"`)
	s.tofu(0, "apply", "db", "web-1")
	s.join("db-2")
	kit.Contains(t, s.tofu(1, "ABANDON_VOLUMES_OF=web-1 destroy", "db", "db-2"), "two members")
	s.wantVMs("db-2")

	s.tofu(0, "SKIP_NODE_REMOVAL=1 destroy", "db", "db-2")
	s.wantVMs()
}

// unmarkedVMs is how a config removed nodes with the modules in testdata/unmarked, which are those of an earlier version.
const unmarkedVMs = `
resource "terraform_data" "vm" {
  for_each = local.names
  input    = tomap({ user_data = module.workers.user_data[each.key] })
}

module "removal" {
  source      = "./terraform/nodegate-removal"
  config_file = "our remove.yaml"
  vm_ids      = { for name, vm in terraform_data.vm : name => vm.id }
}
`

func TestTerraformUpgradeRemovesNoNode(t *testing.T) {
	t.Parallel()
	s := newStack(t)
	all := []string{"db", "web-1", "web-2", "web-3"}
	installModules := func(from string) {
		for _, file := range []string{"/nodegate/main.tf", "/nodegate-removal/main.tf"} {
			text, err := os.ReadFile(from + file)
			kit.Must(t, err)
			s.write("terraform"+file, string(text))
		}
	}
	installModules("testdata/unmarked")
	s.use(strings.Replace(plainGroup, "mark_vms     = true", "", 1) + unmarkedVMs)
	s.tofu(0, "apply", "db")
	s.join("web-1", "web-2", "web-3")

	// With the new modules and the old config, nothing changes, and no VM can go undrained.
	installModules("../../packaging/terraform")
	kit.Contains(t, s.tofu(0, "apply", all...), "No changes")
	kit.Contains(t, s.tofu(1, "destroy -target="+firstVM, all...), "cannot tell which VMs are going, so it removes no node. Give the VMs")
	s.wantVMs("web-1", "web-2", "web-3")

	// The three that are destroyed are the resources of the module nodegate-removal.
	s.use(plainGroup + vmResource(t))
	kit.Contains(t, s.tofu(0, "apply", all...), "0 added, 0 changed, 3 destroyed")
	s.wantVMs("web-1", "web-2", "web-3")

	// A VM with no mark removes its own node, and never a node that has a mark.
	s.tofu(0, "destroy -target="+firstVM, "db", "web-2", "web-3")
	s.removeByHand("web-2")
	s.cluster.AddLabelledMachine("web-2", "nodegate.io/vm=another", "worker")
	s.tofu(0, "destroy", "db", "web-2")
}
