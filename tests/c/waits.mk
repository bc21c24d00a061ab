# It uses the variables of coroutines.mk.
GUEST += waits

$(OUT)/waits: FLAGS = $(STATIC_SDK) $(STATIC_CXX)
$(OUT)/waits: waits.cpp $(EXAMPLE)/task.hpp $(USES_SDK)
	$(COMPILE_CXX)
