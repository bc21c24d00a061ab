STACKS = stacks-plain stacks-frame-pointers stacks-no-tables stacks-musl
GUEST += $(STACKS)

NO_TABLES = -fno-asynchronous-unwind-tables -fno-unwind-tables -g0

$(OUT)/stacks-frame-pointers: FLAGS = $(NO_TABLES) -fno-omit-frame-pointer
$(OUT)/stacks-no-tables: FLAGS = $(NO_TABLES)
$(OUT)/stacks-musl: CC := $(MUSL_CC)
$(OUT)/stacks-musl: FLAGS = -static

$(addprefix $(OUT)/,$(STACKS)): stacks.c
	$(COMPILE) -fno-builtin-labs

ifeq ($(ARCH),x86_64)
GUEST += narrow
endif
$(OUT)/narrow: FLAGS = -m32 -static -nostdlib -fno-omit-frame-pointer
