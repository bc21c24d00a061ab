# SDK is the folder that holds libawaitscope.a and libawaitscope.so.
GUEST += coroutines coroutines-shared coroutines-O0 coroutine-shop c_user libawaitscope.so.1

SDK_HEADERS = $(wildcard ../../sdk/c/include/*)
EXAMPLE = ../../example/coroutines
STATIC_SDK = $(SDK)/libawaitscope.a -ldl
SHARED_SDK = $(OUT)/libawaitscope.so.1 -Wl,-rpath,'$$ORIGIN'
WITH_SDK = -Wextra -I../../sdk/c/include
COMPILE_CXX = $(CXX) $(CFLAGS) -std=c++20 $(WITH_SDK) -I$(EXAMPLE) -o $@ $< $(FLAGS)
# A virtual machine has no C++ library.
STATIC_CXX = -static-libstdc++

$(OUT)/libawaitscope.so.1: $(SDK)/libawaitscope.so
	cp $< $@

$(OUT)/coroutines: FLAGS = $(STATIC_SDK) $(STATIC_CXX)
$(OUT)/coroutines-shared: FLAGS = $(SHARED_SDK) $(STATIC_CXX) -foptimize-sibling-calls
$(OUT)/coroutines-O0: FLAGS = $(SHARED_SDK) $(STATIC_CXX) -O0
$(OUT)/coroutines-clang: FLAGS = $(STATIC_SDK)
$(OUT)/coroutines-clang-O0: FLAGS = $(SHARED_SDK) -O0
$(OUT)/coroutine-shop: FLAGS = $(STATIC_SDK) $(STATIC_CXX)
$(OUT)/coroutine-shop-clang: FLAGS = $(SHARED_SDK)
$(OUT)/coroutines-clang $(OUT)/coroutines-clang-O0 $(OUT)/coroutine-shop-clang: CXX = clang++-19

USES_SDK = $(SDK_HEADERS) $(SDK)/libawaitscope.a $(OUT)/libawaitscope.so.1

$(addprefix $(OUT)/coroutines,-shared -O0 -clang -clang-O0) $(OUT)/coroutines: coroutines.cpp $(EXAMPLE)/task.hpp $(USES_SDK)
	$(COMPILE_CXX)

$(OUT)/coroutine-shop $(OUT)/coroutine-shop-clang: $(EXAMPLE)/shop.cpp $(EXAMPLE)/task.hpp $(USES_SDK)
	$(COMPILE_CXX)

$(OUT)/c_user: FLAGS = -std=c99 -pedantic $(WITH_SDK) $(STATIC_SDK)
$(OUT)/c_user: $(USES_SDK)

$(OUT)/c_user-folded: CC = clang-19
$(OUT)/c_user-folded: FLAGS = $(WITH_SDK) $(STATIC_SDK) -flto -ffunction-sections -fuse-ld=lld -Wl,--icf=all,--gc-sections -s
$(OUT)/c_user-folded: c_user.c $(USES_SDK)
	$(COMPILE)

GUEST += producer hosts guest_library first_library other_library

$(OUT)/hosts: FLAGS = $(WITH_SDK) $(STATIC_SDK)
$(OUT)/guest_library: FLAGS = $(LIBRARY) $(WITH_SDK) $(STATIC_SDK)
$(OUT)/hosts $(OUT)/guest_library: $(USES_SDK)

$(OUT)/first_library: FLAGS = $(LIBRARY) -DNAME=app_first_library -DWORDS=32
$(OUT)/other_library: FLAGS = $(LIBRARY) -DNAME=app_other_library -DWORDS=48
$(OUT)/first_library $(OUT)/other_library: frame_library.c
	$(COMPILE)
