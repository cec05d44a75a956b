#!/bin/sh
# SPDX-License-Identifier: GPL-2.0
#
# Prints a header with a #define for each probe that compiles. Vendors backport,
# so neither a kernel's version tells, nor Lustre's or OFED's.
#
# usage: probe-c.sh PROBES CC [OPTION...]
#
# In PROBES, a line that starts with "<" lists the headers of the probes below
# it. A probe is a line with a macro's name and the body of a function.
set -eu

probes=$1
shift

compiles() {
	body=$1
	shift
	{
		for header in $headers; do
			echo "#include $header"
		done
		echo "void probe(void *p); void probe(void *p) { $body }"
	} | "$@" -fsyntax-only -Wno-error -Werror=implicit-function-declaration \
		-Werror=incompatible-pointer-types -Werror=int-conversion -x c -
}

grep '^[<A-Z]' "$probes" | while read -r name code; do
	case $name in
	'<'*)
		headers="$name $code"
		# A broken toolchain must not pass for an old kernel.
		compiles '' "$@"
		;;
	*) ! compiles "$code" "$@" 2>/dev/null || echo "#define $name 1" ;;
	esac
done
