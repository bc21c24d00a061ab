// Built twice, with another NAME and size of frame, so that equal addresses have different unwind rules.
__attribute__((noipa)) void NAME(void (*callback)(void))
{
    // What a walk by the other library's rule would take for a return address.
    void (*volatile decoys[WORDS])(void);
    for (int word = 0; word < WORDS; word++)
        decoys[word] = (void (*)(void))((char *)callback + 1);
    callback();
    (void)decoys[0];
}
