// Command bom writes the software bill of materials of a nodegate binary, and the licence notices of what is linked into it.
// It must run in the checkout that the binary was built from.
package main

import (
	"debug/buildinfo"
	"errors"
	"log"
	"os"
	"path/filepath"
	"strings"

	cdx "github.com/CycloneDX/cyclonedx-go"
)

func main() {
	log.SetFlags(0)
	if len(os.Args) != 4 {
		log.Fatal("usage: bom BINARY VERSION DIR")
	}
	if err := run(os.Args[1], os.Args[2], os.Args[3]); err != nil {
		log.Fatal("bom: ", err)
	}
}

func run(binary, version, dir string) error {
	info, err := buildinfo.ReadFile(binary)
	if err != nil {
		return err
	}
	text, err := notices(info)
	if err != nil {
		return err
	}
	if err := os.WriteFile(filepath.Join(dir, "THIRD-PARTY-NOTICES.txt"), text, 0o644); err != nil {
		return err
	}
	file, err := os.Create(filepath.Join(dir, "sbom.cdx.json"))
	if err != nil {
		return err
	}
	err = cdx.NewBOMEncoder(file, cdx.BOMFileFormatJSON).SetPretty(true).EncodeVersion(billOf(info, version), cdx.SpecVersion1_5)
	return errors.Join(err, file.Close())
}

// billOf lists the modules that the linker recorded in the binary. It has no date and no serial number, so that two
// builds of one commit give the same file.
func billOf(info *buildinfo.BuildInfo, version string) *cdx.BOM {
	// The product has no package URL, because its module path is only a name, from which nothing may be fetched.
	product := cdx.Component{Type: cdx.ComponentTypeApplication, Name: "nodegate", Version: version, BOMRef: "nodegate"}
	libraries := []cdx.Component{library("stdlib", strings.TrimPrefix(info.GoVersion, "go"))}
	for _, module := range info.Deps {
		if module.Replace != nil {
			module = module.Replace
		}
		libraries = append(libraries, library(module.Path, module.Version))
	}
	bill := cdx.NewBOM()
	bill.Metadata, bill.Components = &cdx.Metadata{Component: &product}, &libraries
	return bill
}

func library(module, version string) cdx.Component {
	// A package URL reserves the plus sign, which versions such as v28.0.0+incompatible have.
	url := "pkg:golang/" + module + "@" + strings.ReplaceAll(version, "+", "%2B")
	return cdx.Component{Type: cdx.ComponentTypeLibrary, Name: module, Version: version, PackageURL: url, BOMRef: url}
}
