package rke2

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/nodegate/nodegate/test/kit"
)

func TestLauncherChangesNothingThatTheInstallerSees(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/refused" {
			w.WriteHeader(http.StatusUnauthorized)
		}
		fmt.Fprintf(w, "%q %q\n", r.Header["Authorization"], r.Header["X-Cattle-Labels"])
	}))
	defer server.Close()
	script := filepath.Join(t.TempDir(), "install.sh")
	kit.Write(t, script, `set -u
		test -x "$(command -v curl)" && echo "found $(command -v curl)"
		argument=mine left=mine
		for path in refused agent; do
			code=$(curl -fs --write-out '%{http_code}\n' -H "Authorization: Bearer $CATTLE_TOKEN" -H "X-Cattle-Labels: a=b c,*" "$1/$path")
			echo "exit $? $code"
		done
		curl -s --header "Authorization: Bearer $CATTLE_TOKEN" "$1/agent"
		echo piped | curl -s --data @- --user-agent "" "$1/open"
		echo "$argument $left $# $0"
		exit 7`)
	kit.Program(t, "curl")
	for _, shell := range []string{"sh", "bash"} {
		run := func(args ...string) string {
			cmd := exec.Command(kit.Program(t, shell), append(args, script, server.URL)...)
			// bash follows POSIX under the name sh, as it does on RHEL and SLES.
			cmd.Args[0], cmd.Env = "sh", []string{"PATH=" + installerPath(""), "CATTLE_TOKEN=abc:d.e-f"}
			out, err := cmd.CombinedOutput()
			return fmt.Sprint(string(out), err)
		}
		plain, launched := run(), run("-c", launcher)
		kit.Contains(t, launched, "found /", "exit 22 401", `["Bearer abc:d.e-f"] ["a=b c,*"]`, "[] []", "exit status 7")
		if launched != plain {
			t.Errorf("%s gives\n%s\nand without the launcher\n%s", shell, launched, plain)
		}
	}
}
