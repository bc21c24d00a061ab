$(OUT)/bulky-%: bulky.c
	$(COMPILE) -g0 -DVARIANT=$* -Wl,--build-id=0x0123456789abcdef
