"""Keeps `torch.compile`'s front end out of the Functions. It is slow to import, so import it only while compiling.

Dynamo would trace backward with gradients off, and so give a second derivative of zero. Kept out, it leaves the
Functions to the stage after it, which traces them just as they run eagerly.
"""

import torch

from bp_torch import forward_mode

torch.compiler.allow_in_graph(forward_mode.apply)
