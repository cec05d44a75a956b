# SPDX-License-Identifier: GPL-2.0
#
# LUSTRE=DIR	builds the glue to that Lustre's tree or installed headers;
#		without it, minilnet.ko provides include/lnet_host.h
# LUSTRE_OBJ=DIR has its config.h and Module.symvers, if LUSTRE does not
# TEST_HOOKS=1	adds the module parameters and fault points that only tests
#		use, and with LUSTRE builds fakegpu.ko
# YARDSTICK=1	also builds yardstick.ko, for the benchmark
# DOC=DIR	also writes rustdoc there

include $(src)/scripts/Makefile.rust

obj-m := ko2iblnd.o

# The crate takes its name from its object, and the module has that name too.
ko2iblnd-y := rust/ko2iblnd.o
ko2iblnd-y += $(addprefix rust/helpers/,kernel.o netdev.o params.o rdma.o trace.o)

ccflags-y := -I$(src)/include -DKO2IBLND_VERSION=\"$(file <$(src)/VERSION)\"

# Workqueues were per-CPU by default before there was a flag for it.
CFLAGS_rust/helpers/kernel.o = $(shell grep -qw WQ_PERCPU \
	$(srctree)/include/linux/workqueue.h || echo -DWQ_PERCPU=0)

ifneq ($(LUSTRE),)
LUSTRE_OBJ ?= $(LUSTRE)
lustre-objects := rust/helpers/lustre.o rust/helpers/lustre_config.o
ko2iblnd-y += $(lustre-objects)

ifeq ($(TEST_HOOKS),1)
obj-m += rust/fakegpu/fakegpu.o
lustre-objects += rust/fakegpu/fakegpu.o
endif

lustre-includes := lnet/include/uapi lnet/include include/uapi include
ifeq ($(wildcard $(LUSTRE)/include),)
lustre-includes := uapi .
endif

# Lustre's headers stand in for some of the kernel's, so they must come first.
$(addprefix $(obj)/,$(lustre-objects)): private NOSTDINC_FLAGS += \
	$(addprefix -I$(LUSTRE)/,$(lustre-includes))
$(addprefix $(obj)/,$(lustre-objects)): private ccflags-y += \
	-include $(LUSTRE_OBJ)/config.h -I$(src)/include/fallback \
	$(shell grep -qw lnet_ni_set_default_cpts $(LUSTRE_OBJ)/Module.symvers && \
		echo -DHAS_DEFAULT_CPTS)
endif

ifeq ($(TEST_HOOKS),1)
ko2iblnd-y += rust/helpers/faults.o
ccflags-y += -DKO2IBLND_TEST_HOOKS
rustflags-y += --cfg test_hooks
endif

ifeq ($(YARDSTICK),1)
obj-m += yardstick.o
yardstick-y := $(addprefix rust/yardstick/,counts.o floor.o main.o sampler.o)
endif

targets += rust/bindings_generated.rs

$(obj)/rust/bindings_generated.rs: $(src)/include/bindings.h \
		$(src)/include/bindgen_parameters FORCE
	$(call if_changed_dep,ko2iblnd_bindgen)

$(obj)/rust/ko2iblnd.o: $(obj)/rust/bindings_generated.rs $(obj)/features
$(obj)/rust/ko2iblnd.o $(obj)/rustdoc: private export KO2IBLND_BINDINGS = \
	$(abspath $(obj)/rust/bindings_generated.rs)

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
