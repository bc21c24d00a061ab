# The C and C++ programs that tests record. Each suite has a .mk file of its own.
#
#     make OUT=folder folder/NAME     one program
#     make OUT=folder guest           all that the virtual machines run; CROSS is the prefix of the tools

CROSS =
CC = $(CROSS)gcc
CXX = $(CROSS)g++
ARCH := $(firstword $(subst -, ,$(shell $(CC) -dumpmachine)))
CFLAGS = -O2 -g -fomit-frame-pointer -fno-optimize-sibling-calls -Wall -Werror -pthread
MUSL_SPECS = /usr/lib/$(ARCH)-linux-musl/musl-gcc.specs
MUSL_CC = $(CC) -specs=$(MUSL_SPECS)
# An emulated CPU would not get through a deep chain of leaves in one recording.
ifeq ($(MAKECMDGOALS),guest)
CFLAGS += -DLEAF_ROUNDS=25000
endif
ifeq ($(ARCH),aarch64)
CFLAGS += -mbranch-protection=standard
endif

# The recipe of a program whose first prerequisite is its source. FLAGS is for the target to set.
COMPILE = $(CC) $(CFLAGS) -o $@ $< $(FLAGS)
LIBRARY = -shared -fPIC

.DELETE_ON_ERROR:
.EXTRA_PREREQS := $(wildcard *.h *.mk) Makefile

$(OUT)/%: %.c
	$(COMPILE)

include $(wildcard *.mk)

.PHONY: guest
guest: $(addprefix $(OUT)/,$(GUEST))
