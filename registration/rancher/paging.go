package rancher

import (
	"context"
	"errors"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/nodegate/nodegate/internal/fault"
)

const (
	maxPages = 200
	// A page of this many Machines, Nodes or pods is well under the limit on one answer.
	pageSize = 100
)

var (
	errEndless = fault.Rejected.New("api-list-endless", "a list of Rancher's API is longer than the limit of %d pages", maxPages).
			Fix("Check that no proxy in front of Rancher caches the API's answers, or drops the query from its requests.")
	errShrank = errors.New("the list lost an item while it was being read")
)

// notAList is the error for JSON that is not a page of a list. It must not be taken for an empty list.
func notAList(path string) error { return notRancher(http.MethodGet, path, "JSON with no list in it") }

// identified is an object whose id is unique in its list.
type identified interface{ id() string }

func (c Cluster) id() string { return c.ID }
func (n Node) id() string    { return n.ID }

// list reads every page of a list in /v3, by following each page's link to the next. The link names that page's first item.
// If that item has been deleted meanwhile, Rancher starts the list again (ApplyPagination in norman's api/handler/query.go).
// So list skips what an earlier page had, since an etcd node that was listed twice would count twice toward quorum.
func list[T identified](ctx context.Context, c Client, path string) (items []T, err error) {
	seen := map[string]bool{}
	for range maxPages {
		page, err := get[struct {
			Type       string
			Data       []T
			Pagination struct{ Next string }
		}](ctx, c, path)
		if err != nil {
			return nil, err
		}
		if page.Data == nil && page.Type != "collection" {
			return nil, notAList(path)
		}
		fresh := slices.DeleteFunc(page.Data, func(item T) bool { return seen[item.id()] })
		for _, item := range fresh {
			// Items that have no id cannot be told apart, so all of them are kept.
			seen[item.id()] = item.id() != ""
		}
		items = append(items, fresh...)
		next, err := url.Parse(page.Pagination.Next)
		if page.Pagination.Next == "" || err != nil {
			return items, err
		}
		// The link's host is dropped, so that the API token is never sent to another server.
		path = next.RequestURI()
	}
	return nil, errEndless
}

// listKube reads every page of a list in a Kubernetes API that Rancher passes requests on to.
func listKube[T any](ctx context.Context, c Client, path string) (all []T, err error) {
	separator := "?"
	if strings.Contains(path, "?") {
		separator = "&"
	}
	for next, pages := "", 0; pages < maxPages; pages++ {
		page, err := get[struct {
			Kind     string
			Items    []T
			Metadata struct{ Continue string }
		}](ctx, c, path+separator+"limit="+strconv.Itoa(pageSize)+"&continue="+url.QueryEscape(next))
		if err != nil {
			return nil, err
		}
		if page.Items == nil && !strings.HasSuffix(page.Kind, "List") {
			return nil, notAList(path)
		}
		if all, next = append(all, page.Items...), page.Metadata.Continue; next == "" {
			return all, nil
		}
	}
	return nil, errEndless
}

// listV1 reads every page of a list in /v1, which has two ways of paging. It asks in both, and each answer shows which applies.
//
// Up to Rancher 2.11, limit and continue cut the list into chunks, and count is the size of one chunk. From 2.12, only
// pagesize and page apply, and count is the size of the whole list. Those versions still send a continue token and a link to
// the next page, but both lead to the same page again (rancher/steve v0.5.16, pkg/stores/partition/store.go, and v0.6.53,
// pkg/stores/sqlpartition/listprocessor/processor.go).
func listV1[T identified](ctx context.Context, c Client, path string, selection url.Values) (items []T, err error) {
	query := url.Values{"limit": {strconv.Itoa(pageSize)}, "pagesize": {strconv.Itoa(pageSize)}}
	maps.Copy(query, selection)
	seen, number, count := map[string]bool{}, 1, 0
	for range maxPages {
		query.Set("page", strconv.Itoa(number))
		page, err := get[struct {
			Type     string
			Data     []T
			Count    int
			Continue string
		}](ctx, c, path+"?"+query.Encode())
		if fault.ReasonOf(err) == reasonInvalid && query.Has("filter") {
			// From 2.12 Rancher filters only by the fields that it has indexed, and 2.14 lacks the index of a Machine's cluster.
			// The callers filter the answer themselves.
			query.Del("filter")
			continue
		}
		if err != nil {
			return nil, err
		}
		if page.Data == nil && page.Type != "collection" {
			return nil, notAList(path)
		}
		// Numbered pages shift when the list changes. A new item only repeats another, but a deleted one can hide another.
		if number > 1 && page.Count < count {
			return nil, errShrank
		}
		for _, item := range page.Data {
			if !seen[item.id()] {
				seen[item.id()] = true
				items = append(items, item)
			}
		}
		count = page.Count
		switch {
		case count > number*pageSize:
			number++
		case page.Continue != "":
			query.Set("continue", page.Continue)
			number = 1
		default:
			return items, nil
		}
	}
	return nil, errEndless
}
