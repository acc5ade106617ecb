//! Look-ups that the kernel answers from its caches, and so never wait for the disk.
