# Without debug info, so that no frame is inlined.
$(OUT)/maze: maze.c
	$(COMPILE) -g0

$(OUT)/maze-framed: maze.c
	$(COMPILE) -g0 -fno-omit-frame-pointer
