package fleet

import "github.com/nodegate/nodegate/preflight"

// Checked adds a round of checks. The second round is only a part of the first, so its counts are reported only if it fails.
func (r *Reporter) Checked(results []preflight.Result, firstRound bool) {
	counts := map[string]int{}
	var failed []string
	for _, result := range results {
		counts[string(result.Status)]++
		if result.Status == preflight.Fail {
			failed = append(failed, result.ID)
		}
	}
	r.update(func(latest *Report) {
		if latest.FailedChecks = failed; firstRound || len(failed) > 0 {
			latest.Checks = counts
		}
	})
}
