package cluster

import (
	"testing"

	"github.com/nodegate/nodegate/internal/fault"
)

func TestUnknownMethodIsAnError(t *testing.T) {
	for _, m := range all {
		if found, err := MethodByName(m.Traits().Name); err != nil || found != m {
			t.Errorf("%s: %v", m.Traits().Name, err)
		}
	}
	for _, name := range []string{"", "rke3"} {
		if _, err := MethodByName(name); fault.ReasonOf(err) != "unknown-method" {
			t.Errorf("%q: %v", name, err)
		}
	}
}
