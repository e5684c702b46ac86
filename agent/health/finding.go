package health

// This file holds the type in which doctor returns what it found.

// Finding is one cause, with what shows it.
type Finding struct {
	ID       string `json:"id"`
	Cause    string `json:"cause"`
	Evidence string `json:"evidence"`
	NextStep string `json:"nextStep"`
}
