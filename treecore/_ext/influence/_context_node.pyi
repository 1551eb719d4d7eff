# Other extensions use this one through its .pxd. It has nothing for Python.
