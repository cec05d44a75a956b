# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash disable=SC2034
#
# Versions, cache layout and helpers shared by the scripts. Source it.

# shellcheck source=scripts/package/modules.sh
. "$(dirname "${BASH_SOURCE[0]}")/package/modules.sh"

# The guests' kernels: a release of each series, and the checksum of Debian's source archive.
LINUX_DEFAULT=7.0
LINUX_RELEASES=(
	"6.12.107 efc76d3c78a5d65f42724118c437d11db1c9f6309a5f024ee9a8b1978fdc6919"
	"6.18.15 fdf4c4d487c95b17a41cb38003faef86669e532a44fe702eb31a3390b6a60cca"
	"7.0.13 a4bc45a075f9857bcfba83879d56cae0f6f0a9c50411b3a15297682ff0c1be10"
	"7.2.12 f348e721511f17dc41343b147ab0252382a62d3c4633ff88007b025bd99ce71d"
)
LINUX_SERIES=("${LINUX_RELEASES[@]%.*}")
# These run only minilnet, and build faster without Lustre's options.
LINUX_WITHOUT_LUSTRE=(6.18 7.2)
# Debian's own kernels. 7 is its newest.
STOCK_SERIES=(5.10 6.1 6.12 7)
STOCK_DEFAULT=6.12
LLVM_VERSION=19
QEMU_VERSION=10
BINDGEN_VERSION=0.72.1
# The oldest that build the private runtime.
RUSTC_OLDEST=1.84
BINDGEN_OLDEST=0.60
CARGO_FUZZ_VERSION=0.13.2

TOP=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
CACHE=${KO2IBLND_CACHE:-${XDG_CACHE_HOME:-${HOME:-}/.cache}/ko2iblnd}

say() {
	echo "==> $*" >&2
}

die() {
	echo "error: $*" >&2
	exit 1
}

rustc_version() {
	{ "${RUSTC:-rustc}" --version 2>/dev/null || true; } | cut -d' ' -f2
}

# Makes the tools that set-up put in the cache visible to Kbuild.
use_cached_tools() {
	local library

	library=$CACHE/rust-src-$(rustc_version)/lib/rustlib/src/rust/library
	export PATH=$CACHE/tools/bin:$PATH:/usr/sbin:/sbin
	if [ -z "${RUST_LIB_SRC:-}" ] && [ -d "$library" ]; then
		export RUST_LIB_SRC=$library
	fi
}

have() {
	command -v "$1" >/dev/null
}

as_root() {
	if [ "$(id -u)" = 0 ]; then
		"$@"
	else
		sudo "$@"
	fi
}

# usage: debian_mirror [LABEL]
debian_mirror() {
	# shellcheck disable=SC2016 # apt expands the field names.
	apt-get indextargets --format '$(REPO_URI)' "Label: ${1:-Debian}" | sed -n 1p
}

# Gives suite_apt package lists of its own, in which nothing is installed and a later suite wins.
#
# usage: use_suites DIRECTORY SUITE...
use_suites() {
	local suite label mirror

	APT_STATE=$1
	mkdir -p "$APT_STATE"/{lists,archives}/partial
	touch "$APT_STATE/status"
	for suite in "${@:2}"; do
		label=Debian
		[[ $suite != *-security ]] || label=Debian-Security
		mirror=$(debian_mirror $label)
		[ -n "$mirror" ] || die "apt knows no mirror for $suite: add one to its sources, and run 'apt-get update'."
		echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg target=Packages] $mirror $suite main"
	done >"$APT_STATE/sources.list"
	printf 'Package: *\nPin: release n=*-backports\nPin-Priority: 500\n' >"$APT_STATE/preferences"
	suite_apt apt-get update >&2 || die "apt could not read the lists of ${*:2}: correct what it reports above and try again."
}

# usage: suite_apt apt-get|apt-cache ARGUMENT...
suite_apt() {
	"$1" -qq -o Dir::Etc::SourceList="$APT_STATE/sources.list" -o Dir::Etc::SourceParts=- \
		-o Dir::Etc::Preferences="$APT_STATE/preferences" \
		-o Dir::State="$APT_STATE" -o Dir::State::status="$APT_STATE/status" -o Dir::Cache="$APT_STATE" \
		-o APT::Architectures=amd64 -o APT::Sandbox::User="$(id -un)" "${@:2}"
}

# usage: kernel_config KDIR OPTION   (its value, without quotes)
kernel_config() {
	sed -n "s/^CONFIG_$2=\"\{0,1\}\([^\"]*\)\"\{0,1\}\$/\1/p" "$1/.config"
}

# As uname has it: that of the kernel in $KDIR, or else of this machine.
target_arch() {
	case $(grep -sxE 'CONFIG_(X86_64|ARM64)=y' "${KDIR:-}/.config") in
	*X86_64*) echo x86_64 ;;
	*ARM64*) echo aarch64 ;;
	*) uname -m ;;
	esac
}

# Prints nothing for a directory that is no built kernel.
kernel_release() {
	sed -n 's/^#define UTS_RELEASE "\(.*\)"/\1/p' "$1/include/generated/utsrelease.h" 2>/dev/null || true
}

# usage: sign_module KDIR MODULE   (with SIGN_KEY and SIGN_CERT)
sign_module() {
	local hash

	hash=$(kernel_config "$1" MODULE_SIG_HASH)
	"$1/scripts/sign-file" "${hash:-sha256}" "$SIGN_KEY" "${SIGN_CERT:-$SIGN_KEY}" "$2"
}

# Has modprobe run ko2iblndctl, which an initramfs may lack. Of several such rules the first
# counts, so the file's name must sort before Lustre's ko2iblnd.conf.
#
# usage: modprobe_rule DIRECTORY   (that has ko2iblndctl)
modprobe_rule() {
	echo "install ko2iblnd ! $1/ko2iblndctl --version >/dev/null 2>&1 || exec $1/ko2iblndctl load;" \
		"[ ! -x /usr/sbin/ko2iblnd-probe ] || exec /usr/sbin/ko2iblnd-probe; exec /sbin/modprobe --ignore-install ko2iblnd"
}

# Where the files that build-tool.sh puts in share/ belong, below a prefix.
TOOL_FILES=(share/man/man8/ko2iblndctl.8 share/bash-completion/completions/ko2iblndctl.bash share/zsh/site-functions/_ko2iblndctl)

# Runs build-tool.sh for the tests. They share one build, which a new commit does not outdate.
tool_for_tests() {
	O=$TOP/build/guest TOOL_BUILD_DIR=$TOP/target/ctl COMMIT=test KDIR='' "$TOP/scripts/build/build-tool.sh" "$@"
}

# usage: is_older VERSION THAN
is_older() {
	! printf '%s\n' "$2" "$1" | sort -CV
}

# The commit of this source: from git in a checkout, and from a file in an archive.
source_commit() {
	if [ -e "$TOP/.git" ]; then
		git -c safe.directory="$TOP" -C "$TOP" describe --always --dirty --abbrev=12 --exclude='*'
	else
		cat "$TOP/COMMIT"
	fi 2>/dev/null || echo unknown
}

# Fetches the crates that a Cargo.toml needs.
#
# usage: vendor_crates MANIFEST_DIRECTORY DIRECTORY
vendor_crates() {
	"${CARGO:-cargo}" vendor --quiet --locked --respect-source-config --manifest-path "$1/Cargo.toml" "$2" >/dev/null ||
		die "Cargo could not fetch the crates: correct what it reports above, set CARGO to another Cargo, or build from the archive of 'make dist', which has them."
}

chosen_kernel() {
	if [ -n "${KERNEL:-}" ]; then
		echo "$KERNEL"
	elif [ -n "${LINUX:-}${LINUX_SRC:-}" ]; then
		echo rust
	else
		echo "debian-$STOCK_DEFAULT"
	fi
}

# The header package of a guest's kernel, or its build directory.
kernel_headers() {
	if [ -d "$1/build" ]; then
		realpath "$1/build"
	else
		echo "$1"
	fi
}

# Runs build-module.sh for a guest's kernel.
#
# usage: build_for KERNEL [VARIABLE=VALUE...]
build_for() {
	KDIR=$(kernel_headers "$1") PATH=$1/bin:$PATH CRATES_DIR=$CACHE/crates O2IB=${O2IB:-no} \
		"$TOP/scripts/build/build-module.sh" "${@:2}"
}

# The same, and a warning is a failure. Only newer kernels can make one of objtool's an error.
build_strictly() {
	local said

	said=$(build_for "$1" -s KCFLAGS=-Werror KRUSTFLAGS=-Dwarnings "${@:2}" 2>&1) || {
		echo "$said"
		return 1
	}
	finds_nothing 'objtool:' <<<"$said" || {
		rm -r "$O"
		return 1
	}
}

# Unlike "! grep", it fails if grep does.
finds_nothing() {
	local status=0

	grep "$@" || status=$?
	[ $status = 1 ]
}

# Prints the counts of a stage of the tests, and fails if any test did.
totals() {
	echo "$1 passed, $2 failed, $3 skipped"
	[ "$2" = 0 ]
}

passed=0
failed=0

# Runs a command as one test. Its output is shown only if it fails.
check() {
	local title=$1 transcript

	shift
	if transcript=$("$@" 2>&1); then
		echo "ok       $title"
		passed=$((passed + 1))
	else
		echo "FAILED   $title"
		echo "    ${transcript//$'\n'/$'\n'    }"
		failed=$((failed + 1))
	fi
}

# Variables from our make's command line, O= above all, must not reach Kbuild's.
unset MAKEFLAGS MAKELEVEL MAKEOVERRIDES MFLAGS
