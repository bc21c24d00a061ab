GUEST += actor-red actor-blue paint-red paint-blue

$(OUT)/actor-red $(OUT)/paint-red $(OUT)/paint-huge: CFLAGS += -DCOLOUR=red -DSTEPS=2
$(OUT)/actor-blue $(OUT)/paint-blue: CFLAGS += -DCOLOUR=blue -DSTEPS=3

# Not position independent, so that both colours have their code at the same addresses.
$(OUT)/actor-red $(OUT)/actor-blue: actor/script.c $(wildcard actor/*)
	$(CC) $(CFLAGS) -D_GNU_SOURCE -no-pie -o $@ $(filter %.c,$^)

$(OUT)/paint-red $(OUT)/paint-blue: FLAGS = $(LIBRARY) -Wl,-Bsymbolic
$(OUT)/paint-huge: FLAGS = $(LIBRARY) -Wl,-Bsymbolic,-z,separate-code,-z,max-page-size=0x200000
$(OUT)/paint-red $(OUT)/paint-blue $(OUT)/paint-huge: actor/paint.c
	$(COMPILE)
