package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/nodegate/nodegate/agent"
)

func (a *app) pullCommand() *cobra.Command {
	o := agent.Options{Log: a.log}
	cmd := &cobra.Command{
		Use:   "pull",
		Short: "Stage images, for a template",
		Example: "  nodegate pull --command-file join.txt --image-list rancher-images.txt\n" +
			"  nodegate pull --kubernetes-version v1.30.4+rke2r1 --archive rke2-images.linux-amd64.tar.zst",
		Args: noArguments,
		RunE: func(cmd *cobra.Command, _ []string) (err error) {
			if o.Settings, err = a.loadSettings(cmd, true); err != nil {
				return err
			}
			result, err := agent.Pull(cmd.Context(), o)
			return conclude(a, result, err, func(t *table) {
				verb := "pulled"
				if o.DryRun {
					verb = "missing"
				}
				for _, image := range result.Pulled {
					t.row(verb, image)
				}
				for _, archive := range result.Archives {
					t.row("archive", fmt.Sprintf("%s (images: %d, sha256:%s)", archive.File, len(archive.Images), archive.SHA256))
				}
				t.row(fmt.Sprintf("Images: %d wanted, %d %s.", len(result.Images), len(result.Pulled), verb))
			})
		},
	}
	flags := cmd.Flags()
	listFlag(flags, "image", "images", "stage `IMAGE`; repeatable")
	listFlag(flags, "image-list", "imageLists", "stage the images listed in `FILE`; repeatable")
	listFlag(flags, "archive", "imageArchives", "stage the images saved in `FILE`, which may end in @sha256:HEX; repeatable")
	listFlag(flags, "checksums", "imageChecksums", "verify the archives against the sha256sum output in `FILE`; repeatable")
	flags.BoolVar(&o.DryRun, "dry-run", false, "list what is missing, and change nothing")
	return cmd
}
