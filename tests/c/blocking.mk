GUEST += blocking

$(OUT)/blocking $(OUT)/switching: FLAGS = -fno-omit-frame-pointer $(WITH_SDK) $(STATIC_SDK)
$(OUT)/blocking $(OUT)/switching: $(wildcard ../../sdk/c/include/*) $(SDK)/libawaitscope.a
