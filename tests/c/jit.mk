GUEST += tiny-jit

# A step out of generated code goes by the frame pointer, and finds no other register of the caller.
$(OUT)/tiny-jit: FLAGS = -fno-omit-frame-pointer
