//go:build !linux

package inventory

import "errors"

// Only a Linux host is ever scanned. Other systems need this package for its types.
func identify(string) (fileID, error)           { return fileID{}, errors.ErrUnsupported }
func readMountTable(string) (mountTable, error) { return nil, errors.ErrUnsupported }
