package rancher

import (
	"cmp"
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"testing"

	"github.com/nodegate/nodegate/internal/fault"
)

// machinesJSON returns the Machines numbered from first up to, but not including, end.
func machinesJSON(first, end int) string {
	var items []string
	for i := first; i < end; i++ {
		items = append(items, fmt.Sprintf(`{"metadata": {"name": "m-%d"}}`, i))
	}
	return "[" + strings.Join(items, ",") + "]"
}

func number(r *http.Request, key string) int {
	n, _ := strconv.Atoi(r.FormValue(key))
	return n
}

func TestV1ListIsReadWholeInEitherKindOfPaging(t *testing.T) {
	for version, page := range map[string]func(r *http.Request, total int) string{
		"2.11": func(r *http.Request, total int) string {
			first, next := number(r, "continue"), ""
			end := min(first+number(r, "limit"), total)
			if end < total {
				next = strconv.Itoa(end)
			}
			return fmt.Sprintf(`{"count": %d, "continue": %q, "data": %s}`, end-first, next, machinesJSON(first, end))
		},
		"2.12": func(r *http.Request, total int) string {
			first, next := (number(r, "page")-1)*number(r, "pagesize"), ""
			end := min(first+number(r, "pagesize"), total)
			if end < total {
				next = "ignored"
			}
			return fmt.Sprintf(`{"count": %d, "continue": %q, "data": %s}`, total, next, machinesJSON(first, end))
		},
	} {
		for _, total := range []int{0, 1, pageSize, pageSize + 1, 10000} {
			requests := 0
			c := clientOf(t, func(r *http.Request) (int, string) {
				requests++
				return http.StatusOK, page(r, total)
			})
			machines, err := listV1[machine](t.Context(), c, "/v1/machines", nil)
			if want := cmp.Or((total+pageSize-1)/pageSize, 1); err != nil || len(machines) != total || requests != want {
				t.Errorf("Rancher %s: got %d of %d Machines in %d requests, want %d requests: %v", version, len(machines), total, requests, want, err)
			}
		}
	}
}

func TestListThatNeverEndsIsRefused(t *testing.T) {
	c := clientOf(t, func(*http.Request) (int, string) {
		return http.StatusOK, `{"data": [], "continue": "again", "pagination": {"next": "/v3/nodes?marker=again"}}`
	})
	_, v3 := list[Node](t.Context(), c, "/v3/nodes")
	_, v1 := listV1[machine](t.Context(), c, "/v1/machines", nil)
	for _, err := range []error{v3, v1} {
		if !fault.Final(err) || fault.ReasonOf(err) != "api-list-endless" {
			t.Errorf("got %v, want the limit on pages", err)
		}
	}
}

func TestLinkToTheNextPageCannotLeadToAnotherServer(t *testing.T) {
	c := clientOf(t, func(r *http.Request) (int, string) {
		if r.Host != "rancher.invalid" {
			t.Errorf("the API token went to %s", r.Host)
		}
		if r.FormValue("marker") == "" {
			return http.StatusOK, `{"data": [{"id": "a"}], "pagination": {"next": "https://other.invalid/v3/nodes?marker=b"}}`
		}
		return http.StatusOK, `{"data": [{"id": "b"}]}`
	})
	if nodes, err := list[Node](t.Context(), c, "/v3/nodes"); err != nil || Nodes(nodes).Names() != "a, b" {
		t.Errorf("got %v and %v, want both pages", nodes, err)
	}
}

func TestNodeIsListedOnceWhenRancherStartsTheListAgain(t *testing.T) {
	// The node c, at which the second page was to start, is deleted after the first page has been sent.
	pages := map[string]string{
		"":  `{"data": [{"id": "a"}, {"id": "b"}], "pagination": {"next": "/v3/nodes?marker=c"}}`,
		"c": `{"data": [{"id": "a"}, {"id": "b"}], "pagination": {"next": "/v3/nodes?marker=d"}}`,
		"d": `{"data": [{"id": "d"}]}`,
	}
	c := clientOf(t, func(r *http.Request) (int, string) { return http.StatusOK, pages[r.FormValue("marker")] })
	if nodes, err := c.listNodes(t.Context(), &Cluster{ID: "c-1"}, ""); err != nil || nodes.Names() != "a, b, d" {
		t.Errorf("got %q and %v, want each node once", nodes.Names(), err)
	}
}
