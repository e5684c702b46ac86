package main

import (
	"os"

	"github.com/spf13/cobra"
	"sigs.k8s.io/yaml"
)

func (a *app) configCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "config",
		Short: "Print the resolved settings; needs no network and no root",
		Args:  noArguments,
		RunE: func(cmd *cobra.Command, _ []string) error {
			s, err := a.loadSettings(cmd, false)
			if err != nil {
				return err
			}
			view, err := s.View()
			if err != nil {
				return err
			}
			if a.output == "json" {
				return show(a, view, nil)
			}
			text, err := yaml.Marshal(view)
			if err == nil {
				_, err = os.Stdout.Write(text)
			}
			return err
		},
	}
}
