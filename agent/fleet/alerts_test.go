package fleet

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/nodegate/nodegate/test/kit"
)

// TestOneCauseRaisesOneAlert feeds one host's real metrics to promtool as those of 200 hosts.
func TestOneCauseRaisesOneAlert(t *testing.T) {
	node := func(checks ...HealthCheck) Report { return Report{State: Joined, Health: &Health{Checks: checks}} }
	noRecord, noPlan := HealthCheck{"record", "unknown", "health-unknown"}, HealthCheck{"plan", "unknown", "health-unknown"}
	const outage = `{labels: '{alertname="NodegateRancherUnreachable", severity="warning"}', value: 1}`
	for name, c := range map[string]struct {
		report Report
		want   string
	}{
		"Rancher is down":       {node(HealthCheck{"rancher", "fail", "tcp-refused"}, HealthCheck{"agent", "fail", "program-down"}, noRecord, noPlan), outage},
		"only its API is down":  {node(HealthCheck{"rancher", "pass", ""}, noRecord, noPlan), outage},
		"joins wait for it":     {Report{State: Waiting, Reason: "http-unavailable"}, outage},
		"joins give up on it":   {Report{State: Failed, Reason: "tcp-refused"}, outage},
		"the nodes are well":    {node(HealthCheck{"rancher", "pass", ""}, HealthCheck{"drift", "warn", "settings-drifted"}), ""},
		"certificates will end": {node(HealthCheck{"certificates", "warn", "node-certificate-expiring"}), `{labels: '{alertname="NodegateCertificateExpiring", severity="warning"}', value: 1}`},
		"kubelets die in an outage": {
			node(HealthCheck{"rancher", "fail", "tcp-refused"}, HealthCheck{"kubelet", "fail", "kubelet-down"}),
			outage + `, {labels: '{alertname="NodegateNodeUnhealthy", severity="critical"}', value: 200}`,
		},
	} {
		t.Run(name, func(t *testing.T) {
			dir := t.TempDir()
			kit.Must(t, Textfiles(dir).Send(t.Context(), c.report))
			rules, err := filepath.Abs(rulesFile)
			kit.Must(t, err)
			kit.Write(t, dir+"/test.yaml", fmt.Sprintf(`rule_files: [%s]
evaluation_interval: 4m
tests:
  - interval: 1m
    input_series:
%s
    promql_expr_test:
      - {expr: 'count by (alertname, severity) (ALERTS{alertstate="firing"})', eval_time: 45m, exp_samples: [%s]}
`, rules, seriesOfHosts(t, dir, 200), c.want))
			promtool(t, "", "test", "rules", dir+"/test.yaml")
		})
	}
}

// seriesOfHosts returns promtool's input for that many hosts, each of which serves the samples in dir that are 1.
func seriesOfHosts(t *testing.T, dir string, hosts int) string {
	files, err := filepath.Glob(dir + "/*.prom")
	kit.Must(t, err)
	var series strings.Builder
	for _, file := range files {
		content, err := os.ReadFile(file)
		kit.Must(t, err)
		for line := range strings.Lines(string(content)) {
			sample, isSet := strings.CutSuffix(line, "} 1\n")
			for i := 0; isSet && i < hosts; i++ {
				fmt.Fprintf(&series, "      - {series: '%s,instance=\"host-%d\"}', values: 1x45}\n", sample, i)
			}
		}
	}
	return series.String()
}
