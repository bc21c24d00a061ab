# layout-CASE, and unless it is static, the library layout-CASE.so, which is linked the same way.

LLD = -B/usr/lib/llvm-19/bin -fuse-ld=lld
MOLD = -B/usr/libexec/mold
FAR = -DFAR -Wl,--section-start=.far=0x2000000

LINK_gnu =
LINK_lld = $(LLD)
LINK_mold = $(MOLD)
LINK_far = $(FAR)
LINK_lld_far = $(LLD) $(FAR)
LINK_64k = $(LLD) -Wl,-z,max-page-size=0x10000,-z,separate-code
LINK_2m = -Wl,-z,max-page-size=0x200000,-z,separate-code
LINK_lld_fixed = $(LLD)
LINK_mold_fixed = $(MOLD)
LINK_gnu_bare = -rdynamic
LINK_lld_bare = $(LLD) -rdynamic
LINK_mold_bare = $(MOLD) -rdynamic

DYNAMIC_LAYOUTS = gnu lld mold far lld_far 64k 2m fixed lld_fixed mold_fixed gnu_bare lld_bare mold_bare
STATIC_LAYOUTS = static static_pie
GUEST += $(addprefix layout-,$(DYNAMIC_LAYOUTS) $(DYNAMIC_LAYOUTS:=.so) $(STATIC_LAYOUTS))

LAYOUT = $(CC) $(CFLAGS) -DCASE=case_$* $(LINK_$*) -o $@ $^

$(DYNAMIC_LAYOUTS:%=$(OUT)/layout-%.so): $(OUT)/layout-%.so: layout.c
	$(LAYOUT) -DLIBRARY_ONLY $(LIBRARY) -Wl,-soname,$(@F)

# Linkers need the library's section headers, so it loses them last.
$(DYNAMIC_LAYOUTS:%=$(OUT)/layout-%): $(OUT)/layout-%: layout.c $(OUT)/layout-%.so
	$(LAYOUT) -DPROGRAM_ONLY -Wl,-rpath,'$$ORIGIN' $(if $(filter %fixed,$*),-fno-pie -no-pie)
	$(if $(filter %_bare,$*),llvm-objcopy-19 --strip-sections $@.so && llvm-objcopy-19 --strip-sections $@)

$(STATIC_LAYOUTS:%=$(OUT)/layout-%): $(OUT)/layout-%: layout.c
	$(LAYOUT) -$(subst _,-,$*)
