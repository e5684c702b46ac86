package seal

import (
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"io/fs"
	"path"
	"regexp"
	"slices"
	"strings"
	"syscall"

	"github.com/nodegate/nodegate/internal/hostfs"
)

// homes returns each user's name by its home folder. A folder in /home counts even if no user has it yet.
func homes(root hostfs.Root) map[string]string {
	users := map[string]string{"/root": "root"}
	for _, dir := range root.Match("/home/*") {
		users[dir] = path.Base(dir)
	}
	for line := range strings.Lines(root.Text("/etc/passwd")) {
		if fields := strings.Split(line, ":"); len(fields) == 7 && path.IsAbs(fields[5]) {
			users[path.Clean(fields[5])] = fields[0]
		}
	}
	return users
}

var keepsHostKeys = regexp.MustCompile(`(?im)^ssh_deletekeys: *(false|no|0)`)

// hostKeys names the SSH host keys, unless cloud-init will replace them on each clone. seal does not delete them, since
// the build may still need SSH, and Debian's and Ubuntu's servers do not start without keys.
func hostKeys(root hostfs.Root) []Residue {
	configs := append(root.Match("/etc/cloud/cloud.cfg.d/*.cfg"), "/etc/cloud/cloud.cfg")
	replaced := root.Exists("/usr/bin/cloud-init") && !root.Exists("/etc/cloud/cloud-init.disabled") &&
		!slices.ContainsFunc(configs, func(file string) bool { return keepsHostKeys.MatchString(root.Text(file)) })
	if replaced || len(root.Match("/etc/ssh/ssh_host_*_key")) == 0 {
		return nil
	}
	return []Residue{{
		What: "the SSH host keys in /etc/ssh",
		Advice: "Every clone could pose as every other, and cloud-init will not replace them. " +
			"See that a clone runs ssh-keygen -A before its SSH server starts, and delete /etc/ssh/ssh_host_*.",
	}}
}

// AuthorizedKey is an SSH key with which one can log in to every clone.
type AuthorizedKey struct {
	File string `json:"file"`
	// Fingerprint is as ssh-keygen -l prints it.
	Fingerprint string `json:"fingerprint"`
	Comment     string `json:"comment"`
}

var (
	keyFilesOption = regexp.MustCompile(`(?im)^[ \t]*(?:AuthorizedKeysFile|TrustedUserCAKeys)[ \t=]+([^#\n]+)`)
	publicKey      = regexp.MustCompile(`(?m)^(?:[^#\n].*?[ \t])??(?:ssh|ecdsa|sk)-\S+[ \t]+(AAAA\S*)(.*)`)
)

// AuthorizedKeys lists the keys in the files that the SSH server reads. They are no secret, and seal cannot tell a build's
// key from the one with which an operator reaches the clones, so it removes none.
func AuthorizedKeys(root hostfs.Root) ([]AuthorizedKey, error) {
	patterns := []string{".ssh/authorized_keys", ".ssh/authorized_keys2"}
	for _, config := range append(root.Match("/etc/ssh/sshd_config.d/*.conf"), "/etc/ssh/sshd_config") {
		for _, option := range keyFilesOption.FindAllStringSubmatch(root.Text(config), -1) {
			patterns = append(patterns, strings.Fields(option[1])...)
		}
	}
	var files []string
	for home, user := range homes(root) {
		for _, pattern := range patterns {
			file := strings.NewReplacer("%h", home, "%u", user, `"`, "").Replace(pattern)
			if !path.IsAbs(file) {
				file = path.Join(home, file)
			}
			files = append(files, file)
		}
	}
	keys := []AuthorizedKey{}
	for _, file := range distinct(files) {
		if !shows(root, file, nil) {
			continue
		}
		text, err := root.ReadFile(file)
		if err != nil && !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, syscall.ENOTDIR) {
			return nil, err
		}
		for _, m := range publicKey.FindAllStringSubmatch(string(text), -1) {
			// A damaged key is listed too, with a fingerprint that matches no other.
			blob, _ := base64.StdEncoding.DecodeString(m[1])
			sum := sha256.Sum256(blob)
			keys = append(keys, AuthorizedKey{file, "SHA256:" + base64.RawStdEncoding.EncodeToString(sum[:]), strings.TrimSpace(m[2])})
		}
	}
	return keys, nil
}
