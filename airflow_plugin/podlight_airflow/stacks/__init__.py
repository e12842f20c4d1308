"""Says where in its code a task hangs, is killed and spends its time.

A thread in the task's process (`sampler`) writes samples to shared memory (`buffer`). The parent
process (`monitor`) reads them, and outlives the task to report them.
"""
