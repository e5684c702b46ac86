package agent

import "github.com/nodegate/nodegate/internal/fault"

// ExitCode returns the code with which the nodegate command exits for an error from any package of this module:
//
//	0  no error
//	1  unexpected
//	2  bad usage or config
//	3  a check failed
//	4  refused as unsafe
//	5  rejected by the server
//	6  timed out
func ExitCode(err error) int { return int(fault.KindOf(err)) }

// Remedy returns what an operator should do about an error, or "" if nothing is known.
func Remedy(err error) string { return fault.RemedyOf(err) }
