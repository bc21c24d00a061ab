GUEST += life plugin

$(OUT)/plugin: FLAGS = $(LIBRARY)
