# Builds and installs the C SDK: two headers, two libraries and a pkg-config file.
#
#     make -C sdk/c && sudo make -C sdk/c install
#     make -C sdk/c install PREFIX=$HOME/.local

PREFIX = /usr/local
LIBDIR = $(PREFIX)/lib
INCLUDEDIR = $(PREFIX)/include
CARGO = cargo
LD = ld
OBJCOPY = objcopy
# Where the libraries are built. If they are there, `install` needs no cargo, which root may lack.
BUILT = ../../target/service
VERSION := $(shell sed -n 's/^version = "\(.*\)"/\1/p' ../../Cargo.toml)
BUILD = $(CARGO) build --locked --profile service --package awaitscope-c --target-dir ../../target
OBJECT = $(DESTDIR)$(LIBDIR)/awaitscope.o

.PHONY: all install

all:
	$(BUILD)

$(BUILT)/libawaitscope.a:
	$(BUILD)

# Cargo's archive also defines symbols of Rust's runtime, which would clash with those of another Rust library. The
# installed one is a single object in which only the header's functions are global.
install: $(BUILT)/libawaitscope.a
	install -d "$(DESTDIR)$(INCLUDEDIR)" "$(DESTDIR)$(LIBDIR)/pkgconfig"
	install -m 644 include/* "$(DESTDIR)$(INCLUDEDIR)"
	install -m 755 $(BUILT)/libawaitscope.so "$(DESTDIR)$(LIBDIR)/libawaitscope.so.1"
	ln -sf libawaitscope.so.1 "$(DESTDIR)$(LIBDIR)/libawaitscope.so"
	$(LD) --relocatable --force-group-allocation --require-defined=awaitscope_resume -o "$(OBJECT)" $<
	$(OBJCOPY) --wildcard --keep-global-symbol='awaitscope_*' --remove-section='.llvm*' "$(OBJECT)"
	rm -f "$(DESTDIR)$(LIBDIR)/libawaitscope.a"
	$(AR) rcs "$(DESTDIR)$(LIBDIR)/libawaitscope.a" "$(OBJECT)"
	rm "$(OBJECT)"
	sed 's|@LIBDIR@|$(LIBDIR)|; s|@INCLUDEDIR@|$(INCLUDEDIR)|; s|@VERSION@|$(VERSION)|' awaitscope.pc.in \
	    > "$(DESTDIR)$(LIBDIR)/pkgconfig/awaitscope.pc"
