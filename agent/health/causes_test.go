package health

import (
	"slices"
	"strings"
	"testing"
)

func TestFoldKeepsOnlyCauses(t *testing.T) {
	own := func(id string) Check {
		c := failed("program-down", id, "mend "+id)
		c.ID = id
		return c
	}
	vague := func(id string) Check { return following(own(id)) }
	blind := func(id string) Check {
		c := unknown(id)
		c.ID = id
		return c
	}
	for want, checks := range map[string][]Check{
		"saved":         {own("saved"), own("rancher"), blind("record"), vague("agent"), blind("plan")},
		"rancher agent": {own("rancher"), blind("record"), own("agent")},
		"kubelet":       {vague("kubernetes"), own("kubelet"), vague("plan"), vague("node")},
		"plan":          {vague("kubernetes"), vague("kubelet"), own("plan"), blind("node")},
		"kubernetes":    {vague("kubernetes"), vague("kubelet"), vague("node")},
		"rancher node":  {own("rancher"), blind("plan"), vague("node")},
		"servers agent": {vague("agent"), own("servers"), vague("kubernetes")},
	} {
		fold(checks)
		report := &Report{Checks: checks}
		var got []string
		for _, c := range slices.Concat(report.causes()) {
			got = append(got, c.ID)
		}
		if strings.Join(got, " ") != want || report.CausesFirst()[0].ID != got[0] || len(report.CausesFirst()) != len(checks) {
			t.Errorf("want the causes %s, got %v", want, got)
		}
		if !strings.HasSuffix(report.Unmet().Error(), got[0]) {
			t.Errorf("%s: the error is %v", want, report.Unmet())
		}
	}
}

func TestRedactorMasksPasswordsAndNotProbes(t *testing.T) {
	redact := redactor(nil)
	if text := "waiting for these probes to pass: kube-scheduler"; redact(text) != text {
		t.Errorf("got %s", redact(text))
	}
	for _, text := range []string{"pass: hunter22", "db_pass: hunter22", `{"pass": "hunter22"}`, "with pass=hunter22", "user: a, pass: hunter22", "a password: hunter22"} {
		if strings.Contains(redact(text), "hunter22") {
			t.Errorf("%s is not masked", text)
		}
	}
}
