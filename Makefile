# SPDX-License-Identifier: GPL-2.0
#
# The commands. Kbuild describes the module, and scripts/ does the work.

KDIR ?= /lib/modules/$(shell uname -r)/build
O ?= build

export KDIR LUSTRE O

define HELP
make KDIR=DIR [LUSTRE=DIR]  Build ko2iblnd.ko for that kernel, and install nothing
make demo                   Move verified data between two guests
make test                   Run lint, host tests and guest scenarios
make test-debug             Run the scenarios with KASAN, lockdep and kmemleak
make test-64k               Move data between guests with 64 KiB and 4 KiB pages
make fuzz                   Fuzz the decoder, the handshake and the connection
make soak                   Apply random faults under verified load
make bench                  Measure CPU and memory, with LUSTRE beside the C driver
make shell                  Type in two configured guests
make lint                   Run rustfmt, Clippy, ShellCheck and checkpatch
make scenarios              List the guest scenarios
make kernel                 Build the guests' kernel and print its directory
make capture LUSTRE=DIR     Record the C driver's messages in build/captures
make clean                  Remove build/ and target/, and keep the cache
make help                   Show this list

LUSTRE=DIR    A Lustre tree built for the same kernel; without it, minilnet is LNet
O=DIR         Where plain make puts ko2iblnd.ko (default: build)
ONLY=TEXT     Run only the scenarios whose names contain TEXT (or TEXT,TEXT,...)
KERNEL=debug  Boot guests with the kernel of test-debug
LONG=1        Also run the lengthy scenarios
BASELINE=1    Also run Lustre's C driver against itself
FUZZ_TIME=N   Seconds for each fuzz target (default: 600); ONLY names targets
SEED=N        Repeat the faults of an earlier soak
MINUTES=N     How long to soak (default: 30)
TIMES=N       How often bench repeats each trial (default: 3); ONLY names trials
PROFILE=1     Have bench show where the instructions go
PROVIDER=siw  Run soak, demo or shell on siw, not rxe
JOBS=N        Pairs of guests to run at once
CPUS=N        CPUs in each guest
ACCEL=tcg     Emulate, without trying KVM
V=1           Show every command that the guests run
endef
export HELP

.PHONY: modules demo test test-debug test-64k fuzz soak bench shell lint scenarios kernel capture clean help
.NOTPARALLEL:

modules:
	@scripts/build-module.sh

demo shell soak bench capture:
	@scripts/setup.sh
	@scripts/rig.sh $@

test:
	@scripts/test.sh

test-debug test-64k:
	@scripts/test.sh $(@:test-%=%)

fuzz:
	@scripts/fuzz.sh

lint:
	@scripts/setup.sh
	@scripts/lint.sh

scenarios:
	@scripts/rig.sh list

kernel:
	@scripts/setup.sh
	@scripts/guest-kernel.sh

clean:
	rm -rf build target

help:
	@echo "$$HELP"
