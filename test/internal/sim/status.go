package sim

import (
	"fmt"
	"net/http"
	"strings"
)

// writeStatus answers with an error as the Kubernetes API server words it.
func writeStatus(w http.ResponseWriter, code int, message string) {
	writeStatusWith(w, code, strings.ReplaceAll(http.StatusText(code), " ", ""), message, "")
}

// writeNotFound answers that one object is missing. Its details tell it from the 404 of a path that the server does not serve.
func writeNotFound(w http.ResponseWriter, resource, name string) {
	writeStatusWith(w, http.StatusNotFound, "NotFound", fmt.Sprintf("%s %q not found", resource, name), fmt.Sprintf(`"name": %q, "kind": %q`, name, resource))
}

func writeStatusWith(w http.ResponseWriter, code int, reason, message, details string) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(code)
	_, _ = fmt.Fprintf(w, `{"kind": "Status", "apiVersion": "v1", "metadata": {}, "status": "Failure", `+
		`"message": %q, "reason": %q, "details": {%s}, "code": %d}`, message, reason, details, code)
}
