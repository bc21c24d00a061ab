# Without debug info, so that no frame is inlined.
$(OUT)/maze: maze.c
	$(COMPILE) -g0
