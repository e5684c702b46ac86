package config

import (
	"crypto/x509"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/nodegate/nodegate/internal/hostfs"
)

const pemStart = "-----BEGIN CERTIFICATE-----"

func checkCAFiles(s *Settings) error {
	files := []string{s.CAFile}
	for _, r := range s.Registries {
		files = append(files, r.CAFile)
	}
	for _, file := range slices.DeleteFunc(files, func(file string) bool { return file == "" }) {
		text, err := hostfs.ReadText(file)
		if errors.Is(err, hostfs.ErrNotText) {
			return fmt.Errorf("caFile: %w, or if it is a certificate in DER, convert it with: openssl x509 -inform der", err)
		} else if err != nil {
			return fmt.Errorf("caFile: %w", err)
		}
		damage := damagedCertificate(text)
		switch {
		case x509.NewCertPool().AppendCertsFromPEM([]byte(text)):
			// The others may be enough, and a member whose config loaded before must still boot.
			if damage != nil {
				s.warn("caFile: %s: %v, so it is not used", file, damage)
			}
		case damage != nil:
			return fmt.Errorf("caFile: %s holds no PEM certificate that can be read: %w", file, damage)
		default:
			return fmt.Errorf("caFile: %s holds no PEM certificate; no line is %s", file, pemStart)
		}
	}
	return nil
}

// damagedCertificate names the first certificate in a PEM file that Go's parser passes over, which it does without a word.
func damagedCertificate(text string) error {
	parts := strings.Split(text, pemStart)
	line := 1
	for i, body := range parts[1:] {
		line += strings.Count(parts[i], "\n")
		before := parts[i][strings.LastIndexByte(parts[i], '\n')+1:]
		switch {
		case strings.Trim(before, " \t") == "" && before != "":
			return fmt.Errorf("the certificate on line %d is indented", line)
		case before != "":
			return fmt.Errorf("the certificate on line %d does not start its line, but follows %+q", line, before[max(0, len(before)-5):])
		case !strings.HasPrefix(strings.TrimLeft(body, " \t"), "\n"):
			return fmt.Errorf("the certificate on line %d has lost its line breaks", line)
		case !x509.NewCertPool().AppendCertsFromPEM([]byte(pemStart + body)):
			return fmt.Errorf("the certificate on line %d is cut short or damaged", line)
		}
	}
	return nil
}
