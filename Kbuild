# SPDX-License-Identifier: GPL-2.0
#
# scripts/build/build-module.sh works out most of these.
#
# LUSTRE=DIR	builds the glue to that Lustre's tree or installed headers;
#		without it, minilnet.ko provides include/lnet_host.h
# LUSTRE_OBJ=DIR has its config.h and Module.symvers
# LNET_SRCVERSION is that of its lnet.ko
# O2IB=DIR	takes the RDMA headers from that external OFED
# IB_CORE_SRCVERSION is that of its ib_core.ko, if that is installed
# CRATES=DIR	builds on the private runtime
# COMMIT	names the source
# TEST_HOOKS=1	adds the module parameters and fault points that only tests
#		use, and with LUSTRE builds fakegpu.ko
# YARDSTICK=1	also builds yardstick.ko, for the benchmark
# DOC=DIR	also writes rustdoc there

# The crate takes its name from its object, and the module has that name too.
rust-object := rust/ko2iblnd.o
rust-sources := $(addprefix $(src)/rust/,lnd lnet proto rdma support)
rust-cfgs := $(if $(filter 1,$(TEST_HOOKS)),--cfg test_hooks)
rust-sources += $(if $(rust-cfgs),$(src)/tests/kmod/hooks)
include $(src)/scripts/build/Makefile.rust

obj-m := ko2iblnd.o

helpers := $(addprefix rust/helpers/,build.o debugfs.o echo.o kept_pds.o kernel.o netdev.o params.o rdma.o threads.o trace.o)
ko2iblnd-y := $(rust-object) $(runtime-objects) $(helpers)

ccflags-y := -I$(src)/include -I$(obj)/generated

$(obj)/rust/helpers/kernel.o: $(obj)/generated/has_kernel.h
$(obj)/rust/helpers/kept_pds.o $(obj)/rust/helpers/rdma.o: $(obj)/generated/has_rdma.h

built-for := -DKO2IBLND_VERSION=\"$(shell cat $(src)/VERSION)\" -DKO2IBLND_COMMIT=\"$(COMMIT)\" \
	-DKO2IBLND_RUNTIME=\"$(if $(CRATES),private,kernel)\"

ifeq ($(TEST_HOOKS),1)
ko2iblnd-y += $(addprefix tests/kmod/hooks/,faults.o params.o)
ccflags-y += -DKO2IBLND_TEST_HOOKS
# A test sets the points while they are in use, through plain writes in debugfs.
KCSAN_SANITIZE_tests/kmod/hooks/faults.o := n
endif

ifeq ($(YARDSTICK),1)
obj-m += yardstick.o
yardstick-y := $(addprefix tests/kmod/yardstick/,counts.o floor.o main.o names.o scatter.o)
endif

$(eval $(call uses_rdma,rust/helpers/kept_pds.o rust/helpers/rdma.o rust/bindings_generated.rs \
	tests/kmod/hooks/params.o $(yardstick-y)))

ifneq ($(O2IB),)
built-for += -DKO2IBLND_OFED=\"$(O2IB)\" -DKO2IBLND_IB_CORE_SRCVERSION=\"$(IB_CORE_SRCVERSION)\"
endif

ifneq ($(LUSTRE),)
glue := $(addprefix rust/helpers/,lustre.o lustre_bind.o lustre_config.o lustre_netlink.o lustre_shutdown.o)
ko2iblnd-y += $(glue)
lustre-users := $(glue) generated/has_lustre.h

# Lustre 2.14 takes no provider of GPU memory.
ifeq ($(TEST_HOOKS)$(shell grep -cw lustre_v1_register_nvfs_dma_ops $(LUSTRE_OBJ)/Module.symvers),11)
obj-m += tests/kmod/fakegpu/fakegpu.o
lustre-users += tests/kmod/fakegpu/fakegpu.o generated/has_fakegpu.h
targets += generated/has_fakegpu.h

$(obj)/generated/has_fakegpu.h: $(src)/tests/kmod/fakegpu/fakegpu.probes $(LUSTRE_OBJ)/Module.symvers FORCE
	$(call if_changed,ko2iblnd_probe_c)

$(obj)/tests/kmod/fakegpu/fakegpu.o: $(obj)/generated/has_fakegpu.h
$(obj)/tests/kmod/fakegpu/fakegpu.o: private ccflags-y += -std=gnu11 -Wno-declaration-after-statement
endif

lustre-includes := libcfs/include lnet/include/uapi lnet/include lustre/include/uapi include/uapi include
ifeq ($(wildcard $(LUSTRE)/lnet/lnet),)
lustre-includes := uapi .
endif

# Lustre's headers stand in for some of the kernel's, so they must come first.
$(addprefix $(obj)/,$(lustre-users)): private NOSTDINC_FLAGS += \
	$(addprefix -I,$(wildcard $(addprefix $(LUSTRE)/,$(lustre-includes))))
$(addprefix $(obj)/,$(lustre-users)): private ccflags-y += \
	-include $(LUSTRE_OBJ)/config.h -I$(src)/include/fallback

$(obj)/generated/has_lustre.h: $(LUSTRE_OBJ)/Module.symvers
$(addprefix $(obj)/,$(glue) rust/helpers/params.o): $(obj)/generated/has_lustre.h
$(obj)/rust/helpers/params.o: private ccflags-y += -DKO2IBLND_ON_LUSTRE -include has_lustre.h

built-for += -DKO2IBLND_LNET_SRCVERSION=\"$(LNET_SRCVERSION)\" -DKO2IBLND_LUSTRE=\"$(shell \
	sed -n 's/^.define LUSTRE_VERSION_STRING "\(.*\)"/\1/p' $(LUSTRE_OBJ)/config.h)\"
endif

$(obj)/rust/helpers/build.o: private ccflags-y += $(built-for)

targets += rust/bindings_generated.rs

$(obj)/rust/bindings_generated.rs: $(src)/include/bindings.h \
		$(src)/include/bindgen_parameters FORCE
	$(call if_changed_dep,ko2iblnd_bindgen)

$(obj)/rust/ko2iblnd.o: $(obj)/rust/bindings_generated.rs
export KO2IBLND_BINDINGS := $(abspath $(obj)/rust/bindings_generated.rs)

quiet_cmd_ko2iblnd_rustdoc = RUSTDOC $(DOC)
      cmd_ko2iblnd_rustdoc = \
	OBJTREE=$(abspath $(objtree)) RUST_MODFILE=ko2iblnd \
	$(RUSTDOC) $(filter-out --remap-path-%,$(rust_flags)) \
		-Dwarnings --document-private-items -Zcrate-attr=no_std \
		-Zcrate-attr='feature($(rust_allowed_features))' -Zunstable-options \
		$(addprefix --extern ,$(filter kernel pin_init,$(rust_common_cmd))) \
		-L $(objtree)/rust/ --sysroot=/dev/null --crate-name ko2iblnd \
		--output $(DOC) $(src)/rust/ko2iblnd.rs

always-$(if $(DOC),y) += rustdoc

$(obj)/rustdoc: $(obj)/rust/ko2iblnd.o FORCE
	+$(call cmd,ko2iblnd_rustdoc)
