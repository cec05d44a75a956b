# SPDX-License-Identifier: GPL-2.0
#
# The commands. Kbuild describes the module, and scripts/ does the work.

KDIR ?= /lib/modules/$(shell uname -r)/build
O ?= build

export KDIR LUSTRE O2IB RUNTIME SIGN_KEY SIGN_CERT O INSTALL_MOD_PATH

define HELP
make KDIR=DIR [LUSTRE=DIR]  Build ko2iblnd.ko for that kernel and ko2iblndctl, and install nothing
make modules, make tool     Build only the one or the other
make install                Put that module ahead of Lustre's own
make uninstall              Bring Lustre's own back
make dist                   Make the source archive
make deb, make rpm          Make a DKMS package, and with KDIR and LUSTRE a binary one
make demo                   Move verified data between two guests
make test                   Run lint, host tests, guest scenarios and a short soak
make test-debug             Run the scenarios with KASAN, lockdep and kmemleak, and with KCSAN
make test-adapters          Run the scenarios and a soak on imitations of five adapters
make test-64k               Move data between guests with 64 KiB and 4 KiB pages
make test-kernels           Build for each stock and each Rust kernel, and move data on it
make test-lustre LUSTRE=DIR Run Lustre's own tests of LNet with each driver
make test-package           Install from source and from each package, and move data with each
make qualify LUSTRE=DIR     Run all tests and measurements on the last commit, and write their table
make fuzz                   Fuzz the decoder, the handshake and the connection
make soak                   Apply random faults under verified load
make bench                  Measure CPU and memory, with LUSTRE beside the C driver
make compare LUSTRE=DIR     Apply the same faults to this driver and to the C driver
make shell                  Type in two configured guests
make lint                   Run rustfmt, Clippy, ShellCheck and checkpatch
make doc                    Build rustdoc for the module's layers in build/doc
make rust-analyzer          Write rust-project.json for the module
make scenarios              List the guest scenarios
make kernel                 Get the guests' kernel and print its KDIR
make capture LUSTRE=DIR     Record the C driver's messages in build/captures
make clean                  Remove build/ and target/, and keep the cache
make help                   Show this list

LUSTRE=DIR    A Lustre tree built for the same kernel; without it, minilnet is LNet
              Plain make also takes Lustre's installed headers
O2IB=DIR      An external OFED's headers (default: the installed one); O2IB=no for none
RUNTIME=private  Do not use the kernel's own Rust; RUNTIME=kernel insists on it
LUSTRE_PACKAGES=NAMES  The packages with Lustre's modules, if a vendor has renamed them
SIGN_KEY=FILE SIGN_CERT=FILE  Sign the module
O=DIR         Where make, dist, deb and rpm write, and install reads (default: build)
INSTALL_MOD_PATH=DIR  The root to install in
ONLY=TEXT     Run only the scenarios whose names contain TEXT (or TEXT,TEXT,...)
KERNEL=debian-6.1  Boot guests with Debian's 5.10, 6.1 or 7, not its 6.12
KERNEL=rust   Boot guests with a Linux 7.0 that is built with Rust; LINUX=6.12 for another series
KERNEL=strict Boot guests with the kernel of test-adapters, which checks the use of DMA
KERNEL=debug  Boot guests with the KASAN kernel of test-debug; KERNEL=kcsan with its other one
KERNEL=DIR    Boot guests with your own
KERNEL_64K=DIR  The same for the arm64 guests of test-64k
C_LUSTRE=DIR  Another Lustre for the guests that run the C driver
C_KERNEL=DIR  And another kernel, named as in KERNEL
RELEASE=FILE  An earlier release's ko2iblnd.ko to run as a peer
MATRIX="KERNEL:DIR ..."  For qualify: more kernels, each with a Lustre that was built for it
AGAIN=1       For qualify: repeat the stages that have failed
LINUX_SRC=DIR The source of the kernels with Rust, in place of Debian's
KO2IBLND_CACHE=DIR  Where kernels and tools are kept (default: ~/.cache/ko2iblnd)
LONG=1        Also run the lengthy scenarios
BASELINE=1    Also run Lustre's C driver against itself
FUZZ_TIME=N   Seconds for each fuzz target (default: 600); ONLY names targets
SEED=N        Repeat the faults of an earlier soak
MINUTES=N     How long to soak (default: 30)
FAULTS=N      Soak until so many faults have struck
TIMES=N       How often bench repeats each trial, or compare each fault (default: 3); ONLY names them
              How often test repeats each scenario (default: 1)
PROFILE=1     Have bench show where the instructions go
PROVIDER=siw  Run soak, demo or shell on siw, not rxe
ADAPTER=NAME  Run them on a strict adapter, such as mlx5-ib
JOBS=N        Pairs of guests to run at once
CPUS=N        CPUs in each guest, unless a scenario names its own
JITTER=N      Delay the driver's unlocks and wake-ups by up to N microseconds, in test and soak
ACCEL=tcg     Emulate, without trying KVM
V=1           Show every command that the guests run
endef
export HELP

.PHONY: all modules tool install uninstall dist deb rpm demo shell soak bench compare capture
.PHONY: test test-adapters test-debug test-64k test-kernels test-lustre test-package fuzz lint
.PHONY: qualify doc rust-analyzer scenarios kernel clean help
.NOTPARALLEL:

all: modules tool

modules:
	@scripts/build/build-module.sh

tool:
	@scripts/build/build-tool.sh

install uninstall:
	@scripts/package/install.sh $@

dist deb rpm:
	@scripts/package/package.sh $@

demo shell:
	@scripts/guests/setup.sh --guests
	@scripts/test/rig.sh $@

soak bench compare capture:
	@scripts/guests/setup.sh
	@scripts/test/rig.sh $@

test:
	@scripts/test/test.sh

test-adapters test-debug test-64k test-kernels test-package:
	@scripts/test/test.sh $(@:test-%=%)

test-lustre:
	@scripts/guests/setup.sh gawk python3-yaml
	@scripts/test/rig.sh $@

qualify:
	@scripts/test/qualify.sh

fuzz:
	@scripts/test/fuzz.sh

lint:
	@scripts/guests/setup.sh
	@scripts/test/lint.sh

doc rust-analyzer:
	@scripts/guests/setup.sh
	@scripts/build/describe.sh $@

scenarios:
	@scripts/test/rig.sh list

kernel:
	@scripts/guests/setup.sh --guests
	@scripts/guests/guest-kernel.sh --headers

clean:
	rm -rf build target rust-project.json

help:
	@echo "$$HELP"
