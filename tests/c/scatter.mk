GUEST += scatter

$(OUT)/scatter: FLAGS = -fno-omit-frame-pointer
