$(OUT)/refuse: FLAGS = $(WITH_SDK) $(STATIC_SDK)
$(OUT)/refuse: $(wildcard ../../sdk/c/include/*) $(SDK)/libawaitscope.a
