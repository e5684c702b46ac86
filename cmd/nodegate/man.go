//go:build man

package main

import (
	"bytes"
	"os"
	"path/filepath"

	"github.com/cpuguy83/go-md2man/v2/md2man"
	"github.com/spf13/cobra"
	"github.com/spf13/cobra/doc"
)

const configPageHead = `% nodegate.yaml 5 "" nodegate nodegate

# NAME

nodegate.yaml - the config file of nodegate, /etc/nodegate/config.yaml

# DESCRIPTION
`

const configPageFoot = `
# SEE ALSO

**nodegate(8)**, **nodegate-config(8)**. The pages that this one refers to are in /usr/share/doc/nodegate/docs.
`

// buildCommands returns the command that writes the man pages. A build tag keeps it, and its library, out of the released binary.
func buildCommands() []*cobra.Command {
	return []*cobra.Command{{
		Use: "man DIR CONFIGURATION.md", Hidden: true, Args: cobra.ExactArgs(2),
		RunE: func(cmd *cobra.Command, args []string) error {
			cmd.Root().DisableAutoGenTag = true
			if err := doc.GenManTree(cmd.Root(), &doc.GenManHeader{Section: "8", Source: "nodegate", Manual: "nodegate"}, args[0]); err != nil {
				return err
			}
			return writeConfigPage(args[0], args[1])
		},
	}}
}

// writeConfigPage makes the config's man page from the manual's page on it, so that the two cannot differ.
func writeConfigPage(dir, source string) error {
	text, err := os.ReadFile(source)
	if err != nil {
		return err
	}
	_, afterTitle, _ := bytes.Cut(text, []byte("\n"))
	page := md2man.Render([]byte(configPageHead + string(afterTitle) + configPageFoot))
	return os.WriteFile(filepath.Join(dir, "nodegate.yaml.5"), page, 0o644)
}
