# make install [PREFIX=FOLDER] [BUILT=FOLDER]
#
# PREFIX is where perf looks for filters and scripts, and BUILT the folder of libawaitscope_perf.so.

PREFIX = $(shell perf --exec-path)
BUILT = ../target/release

.PHONY: install
install:
	@test -n "$(PREFIX)" || { echo "perf is missing; install it, or give PREFIX" >&2; exit 1; }
	install -D -m 644 -t "$(DESTDIR)$(PREFIX)/dlfilters" "$(BUILT)/libawaitscope_perf.so"
	install -D -t "$(DESTDIR)$(PREFIX)/scripts/awaitscope/bin" scripts/awaitscope/bin/*
