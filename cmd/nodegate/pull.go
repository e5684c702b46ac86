//go:build linux

package main

import (
	"fmt"

	"github.com/nodegate/nodegate/agent"
	"github.com/nodegate/nodegate/agent/join"
)

func pullVerb(v *verb) {
	v.Use, v.Short = "pull", "Stage images, for a template"
	v.Example = "  nodegate pull --command-file join.txt --image-list rancher-images.txt\n" +
		"  nodegate pull --kubernetes-version v1.30.4+rke2r1 --archive rke2-images.linux-amd64.tar.zst"
	v.takes(clusterFlags, rolesFlag, versionFlag, timeoutFlag)
	v.takesList(setting{"image", "images", "stage `IMAGE`; repeatable"})
	v.takesList(setting{"image-list", "imageLists", "stage the images listed in `FILE`; repeatable"})
	v.takesList(setting{"archive", "imageArchives", "stage the images saved in `FILE`, which may end in @sha256:HEX; repeatable"})
	v.takesList(setting{"checksums", "imageChecksums", "verify the archives against the sha256sum output in `FILE`; repeatable"})
	v.takesDryRun("list what is missing, and change nothing")
	runs(v, agent.Pull, func(t *table, result *join.Staged) {
		state := "pulled"
		if v.options.DryRun {
			state = "missing"
		}
		for _, image := range result.Pulled {
			t.row(state, image)
		}
		for _, archive := range result.Archives {
			t.row("archive", fmt.Sprintf("%s (images: %d, sha256:%s)", archive.File, len(archive.Images), archive.SHA256))
		}
		t.row(fmt.Sprintf("Images: %d wanted, %d %s.", len(result.Images), len(result.Pulled), state))
	})
}
