package seal

import (
	"path"
	"regexp"
	"slices"
	"strings"
)

// unitDirs and credentialStores are where systemd looks, by systemd.unit(5) and systemd.exec(5).
var (
	unitDirs = []string{
		"/etc/systemd/system.control", "/etc/systemd/system", "/etc/systemd/system.attached",
		"/run/systemd/system.control", "/run/systemd/system", "/run/systemd/system.attached",
		"/usr/local/lib/systemd/system", "/usr/lib/systemd/system", "/lib/systemd/system",
	}
	credentialStores = []string{
		"/etc/credstore", "/run/credstore", "/usr/local/lib/credstore", "/usr/lib/credstore",
		"/etc/credstore.encrypted", "/run/credstore.encrypted", "/usr/local/lib/credstore.encrypted", "/usr/lib/credstore.encrypted",
	}
)

// fileFlags are the flags by which nodegate is given a file.
var fileFlags = map[string]role{"--command-file": asCommand, "--api-token-file": asToken, "--token-file": asToken, "--ca-file": asNeeded}

var (
	// runsJoin leaves out the units that only wait for nodegate, whose secrets are their own.
	runsJoin = regexp.MustCompile(`NODEGATE_|nodegate\s(?:\\\n|.)*\bjoin\b`)
	// logicalLine is a comment, or a line of a unit with those that continue it.
	logicalLine = regexp.MustCompile(`[ \t]*[#;][^\n]*\n?|(?:\\\r?\n|[^\n])*\n?`)
	word        = regexp.MustCompile(`(?:"(?:\\.|[^"\\])*"|'[^']*'|\\\S|[^\s\\])+`)
	// assignment is one variable of an environment file, whose value may go over several lines, or any other line.
	assignment = regexp.MustCompile(`[ \t]*(?:export +)?(\w+)[ \t]*=((?:"(?:\\[\s\S]|[^"\\])*"|'[^']*'|\\\n|[^\n])*)\n?|[^\n]*\n?`)
	specifiers = strings.NewReplacer("%E", "/etc", "%S", "/var/lib", "%t", "/run", "%h", "/root", "%N", "nodegate", "%p", "nodegate")
	unquoted   = strings.NewReplacer(`\"`, `"`, `\\`, `\`, "\\\n", " ", `"`, "")
)

// addUnits queues nodegate's units, any other unit that runs nodegate, and the drop-ins of both.
func (p *places) addUnits() {
	units := []string{"nodegate.service", "nodegate-wait.service", "nodegate-.service"}
	for _, dir := range unitDirs {
		for _, file := range slices.Concat(p.root.Match(dir+"/*.service"), p.root.Glob(dir+"/*service.d/*.conf")) {
			unit, _, _ := strings.Cut(strings.TrimPrefix(file, dir+"/"), ".d/")
			if !slices.Contains(units, unit) && runsJoin.MatchString(p.root.Text(file)) {
				units = append(units, unit)
			}
		}
	}
	for _, dir := range unitDirs {
		for _, unit := range units {
			p.add(dir+"/"+unit, asUnit)
			for _, dropIn := range p.root.Match(dir + "/" + unit + ".d/*.conf") {
				p.add(dropIn, asUnit)
			}
		}
	}
	// A clone may get the drop-in that names one of these only at boot.
	p.add("/etc/default/nodegate", asEnvironment)
	p.add("/etc/sysconfig/nodegate", asEnvironment)
}

// judgeUnit takes the tokens out of a unit or a drop-in, and queues the files that it names.
func (f *finder) judgeUnit(text string) verdict {
	return f.tokens.edited(text, logicalLine.ReplaceAllStringFunc(text, f.editUnitLine), nil)
}

func (f *finder) editUnitLine(line string) string {
	if f.tokens.isCommentWithToken(line) {
		return ""
	}
	key, value, _ := strings.Cut(strings.NewReplacer("\\\n", " ", "\\\r\n", " ").Replace(line), "=")
	key, value = strings.TrimSpace(key), strings.TrimSpace(value)
	id, data, _ := strings.Cut(value, ":")
	switch key {
	case "Environment":
		words := word.FindAllString(value, -1)
		kept := slices.DeleteFunc(slices.Clone(words), func(w string) bool {
			name, value, _ := strings.Cut(unquote(w), "=")
			return f.variableHasToken(name, unquote(value))
		})
		switch len(kept) {
		case len(words):
		case 0:
			// "Environment=" alone would reset the variables of earlier lines.
			return ""
		default:
			return "Environment=" + strings.Join(kept, " ") + "\n"
		}
	case "EnvironmentFile":
		for _, file := range f.places.root.Glob(specifiers.Replace(strings.TrimPrefix(value, "-"))) {
			f.places.add(file, asEnvironment)
		}
	case "SetCredential", "SetCredentialEncrypted":
		if holds := credentials[id].File; holds == "token" && f.tokens.isToken(data) || holds == "command" && f.tokens.judgeCommandFile([]byte(data)).holds {
			return ""
		}
	case "LoadCredential", "LoadCredentialEncrypted":
		f.places.addCredential(id, specifiers.Replace(data), key == "LoadCredentialEncrypted")
	case "ImportCredential":
		for name := range credentials {
			if matches, _ := path.Match(id, name); matches && data == "" {
				f.places.addCredential(name, name, false)
			}
		}
		// This form imports the credential id under the name data.
		if data != "" {
			f.places.addCredential(data, id, false)
		}
	case "ExecStart", "ExecStartPre", "ExecStartPost":
		f.places.addFlagFiles(value)
	}
	return line
}

// addCredential queues a credential's file. Without an absolute path, systemd looks for it in the credential stores.
func (p *places) addCredential(id, file string, encrypted bool) {
	r, ours := fileRoles[credentials[id].File]
	if !ours {
		r = asBystander
	} else if encrypted {
		r = asToken
	}
	if path.IsAbs(file) {
		p.add(file, r)
		return
	}
	if file == "" {
		file = id
	}
	for _, store := range credentialStores {
		p.add(path.Join(store, file), r)
	}
}

// addFlagFiles queues the files in a command line that runs nodegate, also through a shell.
func (p *places) addFlagFiles(command string) {
	_, arguments, _ := strings.Cut(specifiers.Replace(command), "nodegate ")
	words := strings.FieldsFunc(arguments, func(r rune) bool { return strings.ContainsRune(" \t=\"';", r) })
	for i := 1; i < len(words); i++ {
		flag, file := words[i-1], path.Join("/", words[i])
		if r, ok := fileFlags[flag]; ok {
			p.add(file, r)
		} else if flag == "--config" {
			p.addConfig(file)
		}
	}
}

// judgeEnvironment takes the tokens out of an EnvironmentFile, and queues the files that it names.
func (f *finder) judgeEnvironment(text string) verdict {
	return f.tokens.edited(text, assignment.ReplaceAllStringFunc(text, func(line string) string {
		match := assignment.FindStringSubmatch(line)
		if f.tokens.isCommentWithToken(line) || f.variableHasToken(match[1], unquote(match[2])) {
			return ""
		}
		return line
	}), nil)
}

func (f *finder) variableHasToken(name, value string) bool {
	key := variables[name]
	switch {
	case key.Secret == "token", name == "CATTLE_TOKEN":
		return f.tokens.isToken(value)
	case key.Secret == "command":
		has, _ := f.tokens.commandHasToken(value)
		return has
	}
	// A unit's working directory is "/".
	f.places.addFiles(candidate{name: "/"}, key, specifiers.Replace(value))
	return false
}

// unquote undoes systemd's quoting, well enough to tell a token from a placeholder.
func unquote(text string) string {
	text = strings.TrimSpace(text)
	if len(text) > 1 && text[0] == '\'' && text[len(text)-1] == '\'' {
		return text[1 : len(text)-1]
	}
	return unquoted.Replace(text)
}
