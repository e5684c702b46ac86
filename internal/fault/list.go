package fault

import (
	"fmt"
	"slices"
	"strings"
)

// maxListed keeps the message readable when the input was another kind of file altogether.
const maxListed = 20

// list is several errors that one run has found.
type list []error

// List returns the errors that are not nil as one, numbered, so that a person can mend them all before the next run.
// The first gives the kind, the reason and the remedy. List returns nil if there is no error.
func List(errs ...error) error {
	var all list
	for _, err := range errs {
		if nested, ok := err.(list); ok { //nolint:errorlint // A wrapped list stays whole, with the words around it.
			all = append(all, nested...)
		} else if err != nil {
			all = append(all, err)
		}
	}
	switch len(all) {
	case 0:
		return nil
	case 1:
		return all[0]
	}
	return all
}

// Each returns the errors that List has put together, or else the one error, if it is not nil.
func Each(err error) []error {
	if all, ok := err.(list); ok { //nolint:errorlint // As in List.
		return slices.Clone(all)
	}
	if err == nil {
		return nil
	}
	return []error{err}
}

func (l list) Unwrap() error { return l[0] }

func (l list) Error() string {
	var text strings.Builder
	fmt.Fprintf(&text, "%d things are wrong:", len(l))
	for i, err := range l[:min(len(l), maxListed)] {
		fmt.Fprintf(&text, " (%d) %v.", i+1, err)
	}
	if len(l) > maxListed {
		text.WriteString(" The rest are not shown")
	}
	return strings.TrimSuffix(text.String(), ".")
}
