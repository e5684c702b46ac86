package engine

import (
	"encoding/json"
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/nodegate/nodegate/test/internal/sim"
	"github.com/nodegate/nodegate/test/kit"
)

// rootModule makes user-data with every variable of the module, and with text that must not be taken for anything else.
const rootModule = `
variable "command" { sensitive = true }
variable "note" {}
variable "url" {}
variable "sha256" {}
variable "names" { default = "web-1 web-2" }

locals { names = toset(split(" ", var.names)) }

module "workers" {
  source       = "./terraform/nodegate"
  node_names   = local.names
  join_command = var.command
  roles        = ["worker"]
  config       = { jitter = "0s", labels = { zone = "a" }, env = { NOTE = var.note, HTTPS_PROXY = null, NO_PROXY = "it's $(touch /pwned)" } }
  files        = { "notes.txt" = "${var.note}\nsecond line\n" }
  package      = { url = var.url, sha256 = var.sha256 }
  mark_vms     = true
}

output "user_data" {
  value     = { for name, vm in terraform_data.vm : name => vm.input.user_data }
  sensitive = true
}
`

var provisionerBlock = regexp.MustCompile(`(?s)  provisioner "local-exec" \{.*?\n  \}\n`)

// vmResource returns VMs that have the manual's own provisioner. A terraform_data stands in for each VM, which would need a
// provider, and its input stands in for the VM's tags and user-data.
func vmResource(t *testing.T) string {
	t.Helper()
	page, err := os.ReadFile("../../docs/terraform.md")
	kit.Must(t, err)
	provisioner := strings.NewReplacer("self.tags", "self.input", "nodegate/", "terraform/nodegate/", "remove.yaml", "our remove.yaml").
		Replace(string(provisionerBlock.Find(page)))
	return `
resource "terraform_data" "vm" {
  for_each = local.names
  input    = tomap({ NodegateMark = module.workers.marks[each.key], user_data = module.workers.user_data[each.key] })
` + provisioner + `
  lifecycle {
    ignore_changes = [input["user_data"], input["NodegateMark"]]
  }
}
`
}

// writeRemoveConfig writes the config that the provisioner names.
func (w *workstation) writeRemoveConfig(server *sim.Server) {
	w.t.Helper()
	w.write("ca.pem", server.CA)
	w.write("api.token", sim.APIToken)
	w.write("our remove.yaml", fmt.Sprintf("{server: %q, caFile: ca.pem, cluster: prod, apiTokenFile: api.token, settleTime: 1s}", server.URL))
}

// userData returns the user-data with which each VM in the state was created, by the VM's name.
func (w *workstation) userData() (byName map[string]string) {
	w.t.Helper()
	kit.Must(w.t, json.Unmarshal([]byte(w.run(0, "tofu", "output", "-json", "user_data")), &byName))
	return byName
}

// bootWith boots a guest that has no nodegate from the given user-data.
func bootWith(t *testing.T, name, userData string) testGuest {
	t.Helper()
	g := newGuest(t, name, baseImage(t))
	g.copyIn(standIn, "/opt/standin")
	kit.Write(t, g.Root+"/var/lib/cloud/seed/nocloud/user-data", userData)
	kit.Write(t, g.Root+"/var/lib/cloud/seed/nocloud/meta-data", "instance-id: "+name+"\nlocal-hostname: "+name+"\n")
	g.boot()
	return g
}

func TestTerraformModule(t *testing.T) {
	t.Parallel()
	w := newWorkstation(t)
	server, cluster := newRKE2(t)
	cluster.AddMachine("db", "etcd", "controlplane", "worker")
	url, sum := servePackage(t, packageFile(t, oldVersion, ".deb"))
	w.write("main.tf", rootModule+vmResource(t))
	w.write("terraform.tfvars.json", asJSON(t, map[string]string{"command": cluster.Command(""), "note": awkwardText, "url": url, "sha256": sum}))
	w.run(0, "tofu", "fmt", "-check", "-diff", "-recursive", "terraform")
	w.run(0, "tofu", "init")
	kit.Contains(t, w.run(1, "tofu", "plan", "-no-color", "-var", "names=Web_1"), "lower-case letters")
	if out := w.run(0, "tofu", "apply", "-auto-approve"); strings.Contains(out, cluster.Token) {
		t.Errorf("the token is in the output:\n%s", out)
	}
	userData := w.userData()

	tampered := bootWith(t, "vm-0", strings.Replace(userData["web-1"], sum, strings.Repeat("a", 64), 1))
	kit.Contains(t, tampered.sh("test ! -e /usr/bin/nodegate; cat /var/log/cloud-init-output.log"), "does not have the SHA-256")

	alive, dead := bootWith(t, "vm-1", userData["web-1"]), bootWith(t, "vm-2", userData["web-2"])
	kit.Contains(t, dead.sh("nodegate wait --timeout 2m"), "joined", "web-2")
	kit.Contains(t, alive.sh(`nodegate wait --timeout 2m; nodegate config; cat /etc/nodegate/notes.txt; test ! -e /pwned
		python3 -c 'import json; print("note:", json.load(open("/etc/nodegate/config.yaml"))["env"]["NOTE"])'`),
		"joined", "web-1", "zone: a", awkwardText+"\nsecond line\n", "note: "+awkwardText)
	kit.Contains(t, w.run(0, "tofu", "plan", "-no-color"), "No changes")

	// A removal that fails must keep the VM.
	kit.Must(t, dead.CutPower())
	cluster.SetState("web-2", "unavailable")
	w.run(1, "tofu", "destroy", "-auto-approve")
	kit.Contains(t, w.run(0, "tofu", "state", "list"), `terraform_data.vm["web-1"]`, `terraform_data.vm["web-2"]`)

	w.writeRemoveConfig(server)
	if w.run(0, "tofu", "apply", "-auto-approve", "-var", "names=web-1"); len(cluster.Machines()) != 2 || !cluster.Healthy("web-1") {
		t.Fatalf("after the dead VM was dropped, the Machines are %+v", cluster.Machines())
	}
	if w.run(0, "tofu", "destroy", "-auto-approve"); len(cluster.Machines()) != 1 {
		t.Errorf("after the destroy, the Machines are %+v", cluster.Machines())
	}
}
