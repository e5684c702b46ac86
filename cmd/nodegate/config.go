package main

import (
	"os"

	"github.com/spf13/cobra"
	"sigs.k8s.io/yaml"
)

func configVerb(v *verb) {
	v.Use, v.Short = "config", "Print the resolved settings; needs no network and no root"
	v.takesJoinFlags()
	v.takesForce("show the settings as with cleanup: force")
	v.RunE = func(*cobra.Command, []string) error {
		if err := v.load(); err != nil {
			return err
		}
		view, err := v.options.Settings.View()
		if err != nil {
			return err
		}
		if v.app.output == "json" {
			return show(v.app, view, nil)
		}
		text, err := yaml.Marshal(view)
		if err == nil {
			_, err = os.Stdout.Write(text)
		}
		return err
	}
}
