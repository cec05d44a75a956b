# shellcheck shell=bash
# SPDX-License-Identifier: GPL-2.0
#
# Checks of a command line.

# usage: need_value OPTION [VALUE...]
need_value() {
	[ -n "${2:-}" ] || die "$1 needs a value: see 'ko2iblndctl --help'."
}

need_seconds() {
	[[ ${2:-} =~ ^[1-9][0-9]{0,4}$ ]] || die "$1 needs a number of seconds from 1 to 99999, not '${2:-}'."
}

unexpected() {
	die "'$1' is not expected here: see 'ko2iblndctl --help'."
}

# Takes the one word that is no option.
#
# usage: take_operand VARIABLE WORD
take_operand() {
	[[ -z ${!1} && $2 != -* ]] || unexpected "$2"
	printf -v "$1" %s "$2"
}
