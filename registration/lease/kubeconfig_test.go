package lease

import (
	"fmt"
	"strings"
	"testing"

	"github.com/nodegate/nodegate/test/kit"
)

func TestSlipsInAKubeconfigAreNamed(t *testing.T) {
	const clean = "clusters:\n- name: a\n  cluster:\n    server: https://a.test\ncontexts: [{name: a, context: {cluster: a}}]\ncurrent-context: a\n"
	for text, want := range map[string]string{
		"\ufeff" + strings.ReplaceAll(clean, "\n", "\r\n"): "<nil>",
		"\n":                ": it is empty",
		"```yaml\n" + clean: "Line 1 is a Markdown fence",
		strings.Replace(clean, "    server", "\tserver", 1):                                                    "Line 4 is indented with a tab",
		strings.Replace(clean, "    server", "    certificate-authority-data: DATA+OMITTED...\n    server", 1): "line 4: certificate-authority-data is cut short",
	} {
		file := t.TempDir() + "/kubeconfig"
		kit.Write(t, file, text)
		_, err := FromKubeconfig(file, "nodegate")
		kit.Contains(t, fmt.Sprint(err), want)
	}
}
