package rke2

// launcher is the shell program that runs Rancher's installer, whose path is in $0.
//
// The installer gives curl the token in an Authorization header on its command line, which every user can read
// (rancher/system-agent, install.sh, in all releases). The function curl moves that header to curl's standard input, with
// --config, since --header @FILE takes curl 7.55. A function needs no folder that allows programs, and no entry in PATH,
// which the installer may save in the agent's unit. A valid token has no character that curl's config would need escaped.
//
// The installer also requires "command -v curl" to name an executable file, so the function command looks past both functions.
const launcher = `command() ( unset -f command curl; command "$@" )
curl() (
	unset -f command curl
	authorization= left=$#
	while [ "$left" -gt 0 ]; do
		case "$1 ${2-}" in
		"-H Authorization:"* | "--header Authorization:"*)
			authorization=$2 left=$((left - 2))
			shift 2
			continue ;;
		esac
		set -- "$@" "$1"
		shift
		left=$((left - 1))
	done
	[ -n "$authorization" ] || exec curl "$@"
	printf 'header = "%s"\n' "$authorization" | curl "$@" --config -
)
. "$0"`
