package state

import (
	"encoding/json"
	"os"

	"github.com/nodegate/nodegate/internal/hostfs"
)

const templateFile = Dir + "/template.json"

// Template is the machine that was sealed, or had images staged on it, and may since have been cloned.
type Template struct {
	Format   int     `json:"format"`
	Hostname string  `json:"hostname"`
	Machine  Machine `json:"machine"`
	// Sealed means that whatever boots from it is a clone.
	Sealed bool `json:"sealed,omitempty"`
}

// SaveTemplate notes this machine, so that a clone which kept its hostname or machine id can be told.
func (*Lock) SaveTemplate(root hostfs.Root, sealed bool) (err error) {
	t := Template{Sealed: sealed, Format: format, Hostname: root.Text("/etc/hostname"), Machine: ThisMachine(root)}
	if root.Live() {
		if t.Hostname, err = os.Hostname(); err != nil {
			return err
		}
	}
	raw, err := json.Marshal(t)
	if err != nil {
		return err
	}
	return root.WriteFile(templateFile, append(raw, '\n'), 0o600)
}

// ClonedFrom returns the template if this is another machine, and otherwise nil.
func ClonedFrom(root hostfs.Root) *Template {
	var t Template
	if json.Unmarshal([]byte(root.Text(templateFile)), &t) != nil || !t.Sealed && !t.Machine.Differs(ThisMachine(root)) {
		return nil
	}
	return &t
}
