"""The numbers of Linux that a library for C needs too, whichever system it is built on."""

AMX_REQUEST = (158, 0x1023, 18)
"""A process asks for Intel's matrix engine with this system call: `arch_prctl(ARCH_REQ_XCOMP_PERM, XTILEDATA)`."""
