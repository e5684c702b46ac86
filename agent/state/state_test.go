package state

import (
	"encoding/json"
	"os"
	"reflect"
	"testing"

	"github.com/nodegate/nodegate/internal/hostfs"
	"github.com/nodegate/nodegate/test/kit"
)

func TestFormat1OpensWhole(t *testing.T) {
	released, err := os.ReadFile("../../test/testdata/format1/every-field.json")
	kit.Must(t, err)
	root, err := hostfs.At(t.TempDir())
	kit.Must(t, err)
	kit.Write(t, root.Literal(Files[0]), string(released))
	s, err := Load(root)
	kit.Must(t, err)
	lock, err := Acquire(t.Context(), root)
	kit.Must(t, err)
	defer lock.Release()
	kit.Must(t, lock.Commit(s))

	var want, got any
	kit.Must(t, json.Unmarshal(released, &want))
	kit.Must(t, json.Unmarshal([]byte(root.Text(Files[0])), &got))
	if !reflect.DeepEqual(want, got) {
		t.Fatalf("was %v\nis %v", want, got)
	}

	kit.Write(t, root.Literal(Files[0]), string(released[:200]))
	if spare, err := Load(root); err != nil || !reflect.DeepEqual(spare, s) {
		t.Fatalf("from a torn file: %+v %v", spare, err)
	}
	// Someone who removes the state means it.
	kit.Must(t, root.Remove(Files[0]))
	if none, err := Load(root); none != nil || err != nil {
		t.Fatalf("%+v %v", none, err)
	}
}
