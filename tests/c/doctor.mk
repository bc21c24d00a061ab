GUEST += idle idle-stripped idle-frame-pointers idle-opaque idle-bare idle-library idle-c-abi without-bpf

NO_TABLES = -g0 -fno-asynchronous-unwind-tables -fno-unwind-tables

$(OUT)/idle-stripped: $(OUT)/idle
	$(CROSS)strip -o $@ $<

$(OUT)/idle-frame-pointers: FLAGS = -DFRAME_POINTERS
$(OUT)/idle-frame-pointers $(OUT)/idle-opaque: idle.c opaque.c
	$(COMPILE) opaque.c

$(OUT)/idle-bare: FLAGS = $(NO_TABLES)
$(OUT)/idle-library: FLAGS = $(LIBRARY) -s
$(OUT)/idle-bare $(OUT)/idle-library: idle.c
	$(COMPILE)

$(OUT)/idle-c-abi: FLAGS = -u awaitscope_resume $(STATIC_SDK)
$(OUT)/idle-c-abi: idle.c $(USES_SDK)
	$(COMPILE)
