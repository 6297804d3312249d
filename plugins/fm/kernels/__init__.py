"""All that depends on the device, behind two functions: `attention` and `linear_cross_entropy`.

A CPU may look at its tensors' values to choose shapes. On any other device that would make the host wait, so there
every shape follows from the shapes of the inputs.
"""
