package lease

import "testing"

func TestAPIServerURL(t *testing.T) {
	for given, want := range map[string]string{
		"192.0.2.7": "https://192.0.2.7:6443", "2001:db8::7": "https://[2001:db8::7]:6443", "[2001:db8::7]:443": "https://[2001:db8::7]:443",
		"api.example.test": "https://api.example.test:6443", "api.example.test:8443": "https://api.example.test:8443",
		"https://api.example.test/": "https://api.example.test",
		"":                          "", "http://api.example.test": "", "https://me:pw@api.example.test": "", "https://api.example.test/k8s/clusters/c-1": "",
	} {
		if got, err := APIServerURL(given); got != want || (err == nil) != (want != "") {
			t.Errorf("%q gives %q, %v", given, got, err)
		}
	}
}
