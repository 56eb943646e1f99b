# shellcheck shell=bash
# Bash completion for softverbs. The options come from the command's own help.

_softverbs_offer() { # compgen's arguments
	mapfile -t COMPREPLY < <(compgen "$@" -- "${COMP_WORDS[COMP_CWORD]}")
}

# Prints "--option ARGUMENT", or "--option" alone, for each option of run.
_softverbs_run_options() {
	"${COMP_WORDS[0]}" run --help 2>/dev/null | sed -n 's/^  \(--[a-z-]*\( [A-Z][A-Z=]*\)\?\).*/\1/p'
}

_softverbs_rule() {
	_softverbs_offer -W 'drop duplicate reorder corrupt delay partition link call completion
		port-down qp-fatal device-fatal device-removal addr-change'
	compopt -o nospace 2>/dev/null
}

_softverbs_quirk() {
	local names word=${COMP_WORDS[COMP_CWORD]#=}
	names=$("${COMP_WORDS[0]}" run --strict=help | sed -n '/^Leniencies/q; s/^  \([a-z][a-z-]*\).*/\1/p')
	mapfile -t COMPREPLY < <(compgen -P "${word%"${word##*,}"}" -W "$names" -- "${word##*,}")
}

_softverbs_argument() { # The argument's name in the help
	local interfaces=(/sys/class/net/*)
	case $1 in
	IF) _softverbs_offer -W "${interfaces[*]##*/}" ;;
	LEVEL) _softverbs_offer -W 'quiet warn info trace' ;;
	RULE) _softverbs_rule ;;
	QUIRK) _softverbs_quirk ;;
	FILE) compopt -o default 2>/dev/null ;;
	esac
}

_softverbs_command() { # The index of the word that names it
	if declare -F _command_offset >/dev/null; then
		_command_offset "$1"
	elif (($1 == COMP_CWORD)); then
		_softverbs_offer -c
	else
		compopt -o default 2>/dev/null
	fi
}

_softverbs_run() {
	local options argument='' i
	options=$(_softverbs_run_options)
	for ((i = 2; i < COMP_CWORD; i++)); do
		# Bash breaks words at = and :, so the word after one still belongs to the same value.
		if [[ ${COMP_WORDS[i]} == [=:] ]]; then
			[[ ${COMP_WORDS[i - 1]} == --strict ]] && argument=QUIRK
			argument=${argument:-VALUE}
		elif [[ $argument ]]; then
			argument=''
		elif [[ ${COMP_WORDS[i]} == -- ]]; then
			_softverbs_command $((i + 1))
			return
		elif [[ ${COMP_WORDS[i]} == -* ]]; then
			argument=$(awk -v flag="${COMP_WORDS[i]}" '$1 == flag { print $2 }' <<<"$options")
		else
			_softverbs_command "$i"
			return
		fi
	done
	if [[ $argument ]]; then
		_softverbs_argument "$argument"
	elif [[ ${COMP_WORDS[i]} == -* ]]; then
		_softverbs_offer -W "$(cut -d' ' -f1 <<<"$options") --help"
	else
		_softverbs_command "$i"
	fi
}

_softverbs() {
	local pids
	COMPREPLY=()
	case $COMP_CWORD:${COMP_WORDS[1]} in
	1:*) _softverbs_offer -W 'run test status inject clear doctor --help --version' ;;
	*:run | *:test) _softverbs_run ;;
	*:status) _softverbs_offer -W '--json --watch --help' ;;
	2:inject | 2:clear)
		pids=$(ps -u "$EUID" -o pid=)
		_softverbs_offer -W "--all $pids"
		;;
	3:inject) _softverbs_rule ;;
	esac
	return 0
}

complete -F _softverbs softverbs
